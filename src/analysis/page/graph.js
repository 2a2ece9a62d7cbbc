/** White's wins fill the graph from below, Black's from above, and the draws lie between. */
function drawGraph(graph, positions, ply) {
  const { width, height } = graph.getBoundingClientRect();
  const x = (at) => (width * at) / Math.max(1, positions.length - 1);
  const y = (perMille) => height * (1 - perMille / 1000);
  const area = (kind, top) => {
    const points = positions.map(({ wdl }, at) => `L${x(at).toFixed(1)} ${y(top(wdl)).toFixed(1)}`);
    return svg("path", { class: kind, d: `M0 ${height}${points.join("")}V${height}z` });
  };
  const within = (place, length) => Math.min(Math.max(place, 5), length - 5);
  const dots = positions.flatMap(({ played }, at) => {
    if (!played?.mark) return [];
    const [win, draw] = positions[at + 1].wdl;
    const [cx, cy] = [within(x(at + 1), width), within(y(win + draw / 2), height)];
    return [svg("circle", { cx, cy, r: 4, class: played.mark })];
  });
  graph.replaceChildren(
    area("draw", ([win, draw]) => win + draw),
    area("white", ([win]) => win),
    svg("line", { class: "level", x2: width, y1: height / 2, y2: height / 2 }),
    svg("line", { class: "cursor", x1: x(ply), x2: x(ply), y2: height }),
    ...dots,
  );
}

function plyUnder(graph, pointer, positions) {
  const { left, width } = graph.getBoundingClientRect();
  return Math.round(((pointer.clientX - left) / width) * (positions.length - 1));
}

