const { figures, config } = JSON.parse(document.getElementById("figures").textContent);
const places = document.querySelectorAll(".figure");

async function draw() {
  const { color, fontFamily } = getComputedStyle(document.body);
  for (const [index, { data, layout }] of figures.entries()) {
    layout.font = { color, family: fontFamily };
    await Plotly.newPlot(places[index], data, layout, config);
    await new Promise((resume) => setTimeout(resume)); // lets the page paint and scroll meanwhile
  }
}

draw();
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
