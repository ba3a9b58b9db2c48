// The lanes of a job's time line: what each draws, and what it says of a moment. Most lists hold [start, end, ...].

const PARTS = ["Queued", "Starting", "Compiling", "Training", "Evaluating", "Checkpointing", "Redone", "Hung", "Restarting", "Waiting", "Other"];
const LATE = [0, 0.1, 0.2, 0.35, 0.5]; // of a step: where each shade begins
const MAX_OVER_PLAIN = 1.5; // a pause must not flatten the rest
const SHORT_SPAN_SECONDS = 5; // with a pause in it, beside some plain steps
const LABEL_PIXELS = 12;
const MAX_INCIDENT_ROWS = 3;

const percent = (share) => `${Math.round(100 * share)}%`;
const digits = (number) => Number(number.toPrecision(3)).toLocaleString("en");
const duration = (seconds) => (seconds >= 1 ? `${digits(seconds)} s` : `${digits(1000 * seconds)} ms`);
const gibibytes = (amount) => `${digits(amount)} GiB`;
const at = (spans, time, slack = 0) => spans.filter(([start, end]) => start - slack <= time && time <= end + slack);
const incidentAt = (life) => (time, slack) => at(life.incidents, time, slack).toSorted((one, other) => one[1] - one[0] - (other[1] - other[0]))[0]?.[3];

// Each span is a level. The line breaks where nothing is known for longer than the spans beside it.
function levels(spans, ...columns) {
  const data = [[], ...columns.map(() => [])];
  const add = (time, span) => {
    data[0].push(Math.max(time, data[0].at(-1) ?? time));
    columns.forEach((column, place) => data[place + 1].push(span?.[column] || null));
  };
  spans.forEach((span, place) => {
    const before = spans[place - 1];
    if (before && span[0] - before[1] > Math.max(1, (span[1] - span[0]) / 20)) add(before[1], null);
    add(span[0], span);
    add(span[1], span);
  });
  return data;
}

function steps(life) {
  const isPause = ([start, end, mean], place) => end - start < Math.max(3 * mean, SHORT_SPAN_SECONDS) && [place - 1, place + 1].every((other) => mean > 2 * (life.steps[other]?.[2] ?? 0));
  const plain = life.steps.filter((span, place) => !isPause(span, place));
  const highest = ({ min, max }) => Math.max(0, ...plain.filter(([start, end]) => start < max && min < end).map((span) => span[2]));
  return {
    id: "steps",
    title: "Step time",
    height: 170,
    data: levels(life.steps, 2),
    lines: [{ shade: "first", format: duration, top: (range) => MAX_OVER_PLAIN * highest(range) }],
    draw: (pen) => life.incidents.forEach(([start, end]) => pen.box("mark-incident", start, end, 0, 1, 0.1)),
    link: incidentAt(life),
    tell: (time) =>
      at(life.steps, time)
        .slice(0, 1)
        .map(([, , mean, longest]) => `A step takes ${duration(mean)}${longest > 1.5 * mean ? `, and the longest ${duration(longest)}` : ""}`),
  };
}

function phases(life) {
  const seen = new Set(life.phases.flatMap(([, , parts]) => Object.keys(parts)));
  const order = [...new Set([...PARTS, ...seen])].filter((part) => seen.has(part));
  const shares = (parts) => {
    const whole = Object.values(parts).reduce((sum, seconds) => sum + seconds, 0) || 1;
    return order.filter((part) => part in parts).map((part) => [part, parts[part] / whole]);
  };
  return {
    id: "phases",
    title: "Phases",
    key: order.map((part) => [`part-${part}`, part]),
    height: 26,
    draw(pen) {
      for (const [start, end, parts] of life.phases) {
        let top = 0;
        for (const [part, share] of shares(parts)) pen.box(`part-${part}`, start, end, top, (top += share));
      }
    },
    tell: (time) =>
      at(life.phases, time)
        .slice(0, 1)
        .map(([, , parts]) => shares(parts).map(([part, share]) => (share < 1 ? `${part} ${percent(share)}` : part)).join(", ")),
  };
}

// Spans that overlap get rows of their own, as a crash does during a slowdown.
function apart(spans) {
  const rows = [];
  for (const span of spans.toSorted((one, other) => one[0] - other[0])) {
    const row = rows.find((found) => found.at(-1)[1] < span[0]) ?? rows[MAX_INCIDENT_ROWS - 1];
    if (row) row.push(span);
    else rows.push([span]);
  }
  return rows;
}

function events(life) {
  const rows = [
    ...apart(life.incidents).map((spans, place) => [place ? "" : "Incidents", "mark-incident", spans]),
    ["Restarts", "mark-restart", life.restarts.map(([time, text]) => [time, time, text])],
    ["Captures", "mark-capture", life.captures.map(([start, end]) => [start, end, "A capture, which slows the steps"])],
  ].filter(([, , spans]) => spans.length);
  return {
    id: "events",
    title: "Events",
    height: 18 * rows.length,
    draw(pen) {
      rows.forEach(([name, shade, spans], place) => {
        pen.label(name, (place + 0.5) / rows.length);
        for (const [start, end] of spans) pen.box(shade, start, end, (place + 0.15) / rows.length, (place + 0.85) / rows.length, 1, 4);
      });
    },
    tell: (time, slack) => rows.flatMap(([, , spans]) => at(spans, time, slack).slice(0, 3).map((span) => span[2])),
    link: incidentAt(life),
  };
}

function heat({ heat: { rows, spans, blamed } }) {
  const rowPixels = rows.length <= 40 ? LABEL_PIXELS + 1 : 6;
  const shade = (share) => `more${LATE.findLastIndex((least) => share >= least) + 1}`;
  const edges = (place) => [place / rows.length, (place + 1 - 1 / rowPixels) / rows.length];
  const placeAt = (height) => Math.min(Math.floor(height * rows.length), rows.length - 1);
  const blamedAt = (time, slack, height) => at(blamed, time, slack).find((span) => span[2] === placeAt(height));
  return {
    id: "ranks",
    title: "Ranks, later than their peers by",
    key: [["blank", "not compared"], ["even", "on time"], ...LATE.map((least, place) => [shade(least), place ? `${percent(least)} of a step` : "a little"]), ...(blamed.length ? [["mark-blamed", "named by an incident"]] : [])],
    height: rowPixels * rows.length,
    draw(pen) {
      let free = 0;
      rows.forEach(([name, group, isCompared], place) => {
        const isFirst = group !== rows[place - 1]?.[1];
        if (isFirst && place) pen.rule(edges(place)[0]);
        if (rowPixels > LABEL_PIXELS) pen.label(name, (place + 0.5) / rows.length, isFirst ? group : "");
        else if (isFirst && place >= free) pen.label(group, (place + 1) / rows.length), (free = place + 2);
        if (isCompared) for (const [start, end] of spans) pen.box("even", start, end, ...edges(place));
      });
      for (const [start, end, cells] of spans) for (const [place, share] of cells) pen.box(shade(share), start, end, ...edges(place));
      for (const [start, end, place] of blamed) pen.box("mark-blamed", start, end, ...edges(place), 1, 4);
    },
    link: (time, slack, height) => blamedAt(time, slack, height)?.[3],
    tell(time, slack, height) {
      const [span] = at(spans, time);
      const place = placeAt(height);
      const late = (span?.[2] ?? []).filter(([row]) => height === undefined || row === place).slice(0, 3);
      const told = late.map(([, share, rank, node]) => `Rank ${rank}${node && ` on ${node}`} is ${percent(share)} of a step late`);
      if (blamedAt(time, slack, height)) told.push(`${rows[place][0]}: an incident names it`);
      if (height === undefined || told.length) return [...new Set(told)];
      const [name, group, isCompared] = rows[place];
      return [`${[name, group].filter(Boolean).join(", ")}: ${isCompared && span ? "on time" : "not compared"}`];
    },
  };
}

// Each line is [its column, its name, how its figures are written].
function readings(life, id, title, ...lines) {
  const known = lines.filter(([column]) => life.readings.some((span) => span[column]));
  const faulty = id === "gpus" ? life.readings.filter((span) => span[6]) : [];
  const shades = ["first", "second"];
  return {
    id,
    title,
    key: [...known.map(([, name], place) => [shades[place], name]), ...(faulty.length ? [["mark-incident", "a GPU is at fault"]] : [])],
    height: known.length ? 90 : 0,
    data: levels(life.readings, ...known.map(([column]) => column)),
    lines: known.map(([, , format], place) => ({ shade: shades[place], format })),
    draw: (pen) => faulty.forEach(([start, end]) => pen.box("mark-incident", start, end, 0, 1, 0.15)),
    tell: (time) =>
      at(life.readings, time)
        .slice(0, 1)
        .flatMap((span) => [
          ...known.filter(([column]) => span[column]).map(([column, name, format]) => `${title}, ${name}: ${format(span[column])}`),
          ...(faulty.includes(span) ? [`GPUs at fault: ${span[6]}`] : []),
        ]),
  };
}

export function lanesOf(life) {
  return [
    life.steps.length && steps(life),
    life.phases.length && phases(life),
    events(life),
    life.heat && heat(life),
    readings(life, "memory", "Memory", [2, "of the host, largest rank", gibibytes], [3, "of the GPU, largest rank", gibibytes]),
    readings(life, "gpus", "GPU health", [4, "hottest", (celsius) => `${digits(celsius)} °C`], [5, "slowest clock", (mhz) => `${Math.round(mhz)} MHz`]),
  ].filter((lane) => lane?.height);
}
