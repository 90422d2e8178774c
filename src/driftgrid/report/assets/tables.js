// Renders a `TextTable`. Users' text enters the document only as text nodes and attribute values.

const MAX_UNWRAPPED_LENGTH = 24;

// A value is a string, or a pair of a primary and a secondary string.
function renderTableCell(rowElement, heading, value) {
  const [primary, secondary] = [value].flat();
  const cell = rowElement.insertCell();
  cell.dataset.heading = heading;
  cell.classList.toggle("long", primary.length > MAX_UNWRAPPED_LENGTH || secondary?.length > MAX_UNWRAPPED_LENGTH);
  cell.append(primary);
  if (secondary) cell.append(" ", createElement("small", { textContent: secondary }));
}

// Returns the elements of the body rows.
function renderTable(elementId, [headings, rows]) {
  const table = getElement(elementId);
  table.replaceChildren();
  table.parentElement.hidden = rows.length === 0;
  const headerCells = headings.map((textContent) => createElement("th", { textContent, scope: "col" }));
  table.createTHead().insertRow().append(...headerCells);
  const body = table.createTBody();
  return rows.map((row) => {
    const rowElement = body.appendChild(createElement("tr"));
    row.forEach((value, index) => renderTableCell(rowElement, headings[index], value));
    return rowElement;
  });
}

// Renders a table whose rows can be clicked, and returns each row's button, which is in its first cell.
// The table is one tab stop, in which the arrow keys move. The focus stays on the row with the same key.
function renderButtonTable(elementId, textTable, keys, onActivate) {
  const table = getElement(elementId);
  const focusedKey = table.contains(document.activeElement) ? document.activeElement.value : null;
  const buttons = renderTable(elementId, textTable).map((rowElement, index) => {
    const button = createElement("button", { type: "button", value: keys[index], tabIndex: index ? -1 : 0 });
    button.append(...rowElement.cells[0].childNodes);
    rowElement.cells[0].append(button);
    rowElement.onclick = () => onActivate(keys[index]);
    return button;
  });
  for (const button of buttons) {
    button.onfocus = () => buttons.forEach((other) => (other.tabIndex = other === button ? 0 : -1));
  }
  table.onkeydown = (event) => {
    const index = buttons.indexOf(event.target);
    const nextIndex = { ArrowUp: index - 1, ArrowDown: index + 1, Home: 0, End: buttons.length - 1 }[event.key];
    if (nextIndex === undefined) return;
    event.preventDefault();
    buttons[nextIndex]?.focus();
  };
  if (focusedKey !== null) {
    (buttons.find(({ value }) => value === focusedKey) ?? buttons[0])?.focus({ preventScroll: true });
  }
  return buttons;
}
