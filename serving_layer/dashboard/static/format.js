const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const tenths = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });
const short = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const languages = new Intl.DisplayNames("en", { type: "language" });

export const WINDOWS = { "5m": "5 minutes", "1h": "hour", "24h": "24 hours" };

export const number = (value) => (value == null ? "–" : (Math.abs(value) < 100 ? tenths : whole).format(value));
export const score = (value) => (Math.abs(value) < 100 ? value.toFixed(1) : number(value));
export const compact = (value) => short.format(value);
export const counted = (value, one, many = `${one}s`) => `${number(value)} ${value === 1 ? one : many}`;

export const clock = (time, seconds) =>
  new Date(time).toLocaleTimeString([], { hour: "2-digit", minute: "2-digit", second: seconds ? "2-digit" : undefined });

export const moment = (time) => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

export function duration(seconds) {
  if (seconds < 120) return `${number(seconds)} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  return seconds < 172_800 ? `${number(seconds / 3600)} h` : `${number(seconds / 86_400)} days`;
}

export function languageName(code) {
  try {
    return languages.of(code);
  } catch {
    return code; // posts may name a language that is no valid code
  }
}

export const regionName = (region) => (region === "global" ? "Everywhere" : region.toUpperCase().replaceAll("/", " › "));

export const scopeName = ({ region, lang }) => (lang ? languageName(lang) : regionName(region));
