# The phrases of the large tasks' questions and pages. Each has several wordings, and the first is the plainest.
en:
  space: [" "]
  and: [" and "]
  commas: [" | ", ", "]
  quoted: ['"{text}"']
  ask:
    - Make a table of {subject} with the columns {columns}.
    - "I am going through {subject}, and need one table of it all. Its columns: {columns}."
    - Could you tabulate {subject}? Head the columns {columns}.
    - "For a report I need each {key} in {subject}. These are the columns: {columns}."
    - "Columns wanted: {columns}. The rows come from {subject}."
    - Work through {subject} and put what you find under the headings {columns}.
    - Which entries are in {subject}? Answer with a table whose header is {columns}.
  over pages:
    - That list runs over {count} pages.
    - It is spread across {count} numbered pages, and I need them all.
    - Read all {count} pages of it.
  hidden:
    - Here X stands for the {key} whose {column} is {value}.
    - I forget the name that goes in place of X. It is that of the {key} with {value} as its {column}.
    - 'Work out X first: it is the only {key} whose {column} is {value}.'
  only:
    - Keep only those whose {condition}.
    - I only want the ones whose {condition}.
    - Leave a row out unless its {condition}.
  is: ["{column} is {value}"]
  is not: ["{column} is not {value}", "{column} is anything other than {value}"]
  above: ["{column} is above {value}", "{column} is strictly more than {value}", "{column} exceeds {value}"]
  below: ["{column} is below {value}", "{column} is strictly less than {value}", "{column} is under {value}"]
  by list:
    - Under {column}, put the full title of the list that the row is on.
    - "{column} holds the whole title of the row's list."
  by field:
    - Give each {key} one row for each of {fields}, named under {field}, with its value under {value}.
    - "Each {key} takes several rows: {field} is in turn {fields}, and {value} is what goes with it."
  missing:
    - Where the pages give no value, write {mark}.
    - If a value cannot be found, the cell should read {mark}.
    - Use {mark} for anything that is not stated.
  missing on page:
    - Take the values from that table alone, and write {mark} where it has none.
    - Use no other source. A cell that it leaves empty should read {mark}.
  mark: [N/A, NA, unknown, not given]
  number:
    - Write {column} out in digits, with no separators.
    - '{column} must be a bare number, in full and without commas.'
  number in unit:
    - Give {column} as a bare number of {detail}, with no unit or separators.
    - For {column}, drop the "{detail}" and any commas, and keep the number.
  date:
    - Write {column} as {detail}.
    - Dates under {column} take the form {detail}, with leading zeros.
  year:
    - For {column}, give the four-digit year alone.
    - Shorten {column} to its year, in four digits.
  closing: ["", "", I would rather wait than have gaps., The order of the rows is up to you., One table is all I need back.]
  list column: [List]
  field column: [Field, Attribute]
  value column: [Value]
  number column: ["No."]
  title: ["{key} register {code}", "{key} roster {code}", "{key} index {code}", "{key} directory {code}"]
  named after: ["Peers of {name}", "Companions of {name}", "The circle around {name}"]
  page title: ["{title}, page {number}"]
  page note: ["Page {number} of {count}."]
  withdrawn title: ["{title}, withdrawn entries", "{title}, rejected proposals"]
  withdrawn note: [These are not part of the list.]
  draft title: ["{title}, early draft", "{title}, superseded edition"]
  draft note: [This version is out of date. See the list itself.]
zh:
  space: [""]
  and: [、]
  commas: [、, " | "]
  quoted: ["《{text}》"]
  ask:
    - 请把{subject}做成一张表，各列为：{columns}。
    - 我在核对{subject}，想把其中的条目汇成一张表。表头用：{columns}。
    - '{subject}里都有哪些{key}？请列表作答，表头是：{columns}。'
    - 写报告要用到{subject}中的每个{key}，表格只要这几列：{columns}。
    - 需要的列：{columns}。各行取自{subject}。
  over pages:
    - 这份名单共有{count}页。
    - 名单分成了{count}页，每一页都要看。
  hidden:
    - 其中X指{column}为{value}的那个{key}。
    - X的名字我记不清了，只记得这个{key}的{column}是{value}。
  only:
    - 只保留{condition}的条目。
    - 我只关心{condition}的那些，其余不要。
  is: ["{column}为{value}", "{column}是{value}"]
  is not: ["{column}不是{value}"]
  above: ["{column}大于{value}", "{column}超过{value}（不含）"]
  below: ["{column}小于{value}", "{column}低于{value}（不含）"]
  by list:
    - '{column}一列写该行所在名单的完整标题。'
  by field:
    - 每个{key}占多行：{field}依次写{fields}，{value}写对应的内容。
  missing:
    - 页面上查不到的值写{mark}。
    - 没有记载的格子一律填{mark}。
  missing on page:
    - 数值只以该表为准，表中留空的格子填{mark}。
    - 不要参考别的来源，该表没写的就填{mark}。
  mark: [N/A, 未知, 不详, 暂缺]
  number:
    - '{column}写成完整的阿拉伯数字，不加分隔符。'
  number in unit:
    - '{column}以{detail}计，只写数字，不带单位和分隔符。'
  date:
    - '{column}按{detail}书写，月、日不足两位的补零。'
  year:
    - '{column}只写四位年份。'
  closing: ["", "", 请不要有遗漏。, 行的先后不限。, 名称照原文写，不用翻译。]
  list column: [名单]
  field column: [项目, 属性]
  value column: [内容]
  number column: [序号]
  title: ["{key}名录 {code}", "{key}清单 {code}", "{key}总目 {code}"]
  named after: ["{name}同类名录", "{name}相关条目"]
  page title: ["{title} 第{number}页"]
  page note: ["第{number}页，共{count}页。"]
  withdrawn title: ["{title} 已撤销条目", "{title} 未获通过的提名"]
  withdrawn note: [以下条目不在名单之内。]
  draft title: ["{title} 早期草稿", "{title} 已作废旧版"]
  draft note: [本版本已过时，请以正式名单为准。]
