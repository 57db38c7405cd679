// Formats a value in the largest unit that suits `top`. Sizes arrive in megabytes, and times in seconds.
function withUnit(value, top, kind, digits) {
  const sizes = [[1e6, "TB"], [1e3, "GB"], [1, "MB"], [1e-3, "kB"], [1e-6, "B"]]
  const units = kind == "s" ? [[1, "s"], [1e-3, "ms"], [1e-6, "µs"]] : sizes
  const [factor, unit] = units.find(([least]) => (top || 1) >= least) ?? units.at(-1)
  const number = (value / factor).toLocaleString("en-US", {maximumSignificantDigits: digits})
  return isFinite(value) && value !== null ? `${number} ${unit}${kind == "MB/s" ? "/s" : ""}` : "-"
}
