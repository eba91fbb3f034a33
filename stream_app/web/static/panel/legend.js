// The choice of the property that colours the features, and what each colour means.

import { byId, element, fill, number, shortened } from "../text.js";

const names = new Set();

/** Adds property names to the menu, and selects one. Null selects "One colour". */
export function offerProperties(more, selected) {
  for (const name of [...more, selected]) if (name) names.add(name);
  const optionsOf = (all) => [
    new Option("One colour", ""),
    ...all.map((name) => new Option(`Colour by ${shortened(name, 30)}`, name)),
  ];
  fill(byId("colour"), [...names].sort(), optionsOf);
  byId("colour").value = selected ?? "";
}

export function showLegend(rows) {
  const rowOf = ([colour, meaning, count]) => {
    const row = element("li", "", element("span", "", shortened(meaning, 28)), element("small", "", number(count)));
    row.style.setProperty("--tone", `var(--${colour})`);
    return row;
  };
  fill(byId("legend"), rows, (all) => all.map(rowOf));
}
