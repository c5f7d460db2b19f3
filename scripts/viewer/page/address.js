// All that the reader has chosen is kept in the address, so a reload or a shared link shows the same.

const LIST_CHOICES = ["stage", "step", "task", "sort"];
let choices = {};
let addressTimer;

function readAddress() {
  clearTimeout(addressTimer);
  addressTimer = null;
  choices = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
}

const addressOf = (own) => `#${new URLSearchParams(Object.entries(own).filter(([, value]) => value != null && value !== ""))}`;

/** A link to another view. It keeps the list's filters for the way back. */
const linkTo = (own) => addressOf({ ...Object.fromEntries(LIST_CHOICES.map((name) => [name, choices[name]])), ...own });

/** Change choices within a view. */
function choose(changes) {
  for (const [name, value] of Object.entries(changes)) choices[name] = value == null || value === "" ? undefined : String(value);
  if (!addressTimer) writeAddress();
}

/** Browsers limit how often an address may change, and a slider would exceed that. */
function writeAddress() {
  const written = addressOf(choices);
  history.replaceState(null, "", written);
  const { hash } = location;
  addressTimer = setTimeout(() => {
    addressTimer = null;
    if (location.hash === hash && addressOf(choices) !== written) writeAddress();
  }, 300);
}
