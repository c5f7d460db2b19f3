// A table as it stood at some moment, lined up with another episode's if there is one.

/** The write whose value a cell has. An offer counts only in a cell that was still pending. */
const standing = (cell, time) => cell?.writes.findLast((write, at) => write.time <= time && !(write.offer && at));

/** What one episode has in a cell. `time` is Infinity once the episode is over. */
function cellAt(row, cell, time) {
  const write = standing(cell, time), dropped = row?.dropped?.time <= time;
  const missed = !write && time === Infinity && Boolean(cell?.blame);
  const state = dropped ? "dropped" : missed ? "missed" : write?.right == null ? "" : write.right ? "right" : "wrong";
  return { row, cell, write, state, isLoss: state === "wrong" || state === "missed" };
}

/** The columns and rows that any of the tables has. Key columns come first, and a row has a cell for each table. */
function lineUp(tables) {
  const all = new Map(tables.toReversed().flatMap((table) => table.columns.map((own) => [own.id, own])));
  const ids = new Set(tables.flatMap((table) => table.columns.map((own) => own.id)));
  const columns = [...ids].map((id) => all.get(id)).sort((a, b) => b.key - a.key);
  const places = tables.map((table) => columns.map(({ id }) => table.columns.findIndex((own) => own.id === id)));
  const byId = tables.map((table) => new Map(table.rows.map((row) => [row.id, row])));
  const rows = [...new Set(byId.flatMap((own) => [...own.keys()]))].map((id, number) => {
    const sides = byId.map((own) => own.get(id));
    return { number, sides, cells: columns.map((_, at) => sides.map((row, side) => row?.cells[places[side][at]])) };
  });
  return { columns, rows };
}

/** The rows that had been found by then. The slider moves only the first episode. */
function rowsAt(rows, time) {
  return rows.map(({ number, sides, cells }) => ({
    number,
    cells: cells.map((own) => {
      const versions = own.map((cell, side) => cellAt(sides[side], cell, side ? Infinity : time));
      const [mine, theirs] = versions.map(({ write, state }) => (state === "dropped" ? undefined : write));
      const differs = versions.length > 1 && mine?.value !== theirs?.value && !(mine?.right && theirs?.right);
      return { versions, differs, isLoss: versions.some((version) => version.isLoss) };
    }),
  })).filter(({ cells }) => cells.some(({ versions }) => versions.some(({ write, isLoss }) => write || isLoss)));
}
