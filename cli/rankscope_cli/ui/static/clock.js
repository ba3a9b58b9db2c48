// Times, in the browser's own zone.

const DAY = { month: "short", day: "numeric" };
const SECOND = { hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" };
const ofThisYear = new Intl.DateTimeFormat("en", { ...DAY, ...SECOND });
const ofAnother = new Intl.DateTimeFormat("en", { year: "numeric", ...DAY, ...SECOND });

export const clock = (date) => (Math.abs(Date.now() - date) < 300 * 86_400_000 ? ofThisYear : ofAnother).format(date);

export function showLocalTimes(root) {
  for (const time of root.querySelectorAll("time")) time.textContent = clock(new Date(time.dateTime));
}
