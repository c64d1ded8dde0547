function showPage({ title, plans, comparison, record }) {
  const main = document.querySelector("main");
  document.title = `memplan: ${title}`;
  main.append(element("h1", {}, title), ...(comparison ? comparisonSections(comparison) : []));
  if (record?.requests.length) main.append(requestPlot(record));
  else if (!comparison && plans.length === 0) main.append(element("p", {}, "There is no plan to draw."));
  showPlans(plans, main);
}

showPage(JSON.parse(document.getElementById("data").textContent));
