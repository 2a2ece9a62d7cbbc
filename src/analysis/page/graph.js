// The graph of White's winning chances along the main line, with a dot for each mark.

function drawGraph(main, ply) {
  const { width, height } = byId("graph").getBoundingClientRect();
  const x = (at) => (width * at) / Math.max(1, main.length - 1);
  const y = ({ analysis }) => height * (1 - winningChances(analysis));
  const within = (place, length) => Math.min(Math.max(place, 5), length - 5);
  const points = main.map((node) => `L${x(node.ply).toFixed(1)} ${y(node).toFixed(1)}`);
  const dot = (node) => {
    const sign = node.move && engineSign(node.move);
    return sign && svg("circle", { cx: within(x(node.ply), width), cy: within(y(node), height), r: 4, class: sign.kind });
  };
  fill(byId("graph"), [
    svg("path", { d: `M0 ${height}${points.join("")}V${height}z` }),
    svg("line", { class: "level", x2: width, y1: height / 2, y2: height / 2 }),
    svg("line", { class: "cursor", x1: x(ply), x2: x(ply), y2: height }),
    main.map(dot),
  ]);
}

function nodeUnderPointer(main, { clientX }) {
  const { left, width } = byId("graph").getBoundingClientRect();
  const share = Math.min(Math.max((clientX - left) / width, 0), 1);
  return main[Math.round(share * (main.length - 1))];
}
