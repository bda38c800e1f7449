# Makes curves.csv and formulas.json, which tests/r/test_formulas.py compares leastwise with.
# Run it in this folder: Rscript make_formulas.R
library(splines)

# The data is made up. spend is 0 in a third of the rows, so that some of its quantiles lie on the boundary.
set.seed(2)
n <- 160
d <- data.frame(
  x = round(runif(n, -3, 12), 2),
  z = round(rnorm(n, 2000, 600)),
  spend = round(pmax(rnorm(n, 10, 25), 0), 1),
  g = sample(c("north", "south", "west"), n, replace = TRUE),
  day = as.Date("2019-11-20") + sample(0:800, n, replace = TRUE),
  w = round(runif(n, 0.2, 3), 2),
  a = round(rnorm(n), 2),
  b = round(rnorm(n), 2)
)
d$y <- round(with(d, 20 + 3 * sin(x / 2) + z / 400 + sqrt(spend) + 2 * (g == "south")) + rnorm(n), 3)
for (name in c("x", "a", "b", "g", "y")) d[sample(n, if (name %in% c("a", "b")) 25 else 5), name] <- NA
write.csv(d, "curves.csv", row.names = FALSE, quote = FALSE)
d <- read.csv("curves.csv", colClasses = c(day = "Date"))

new <- data.frame(
  x = c(-7, 0.5, 6, 11, 20), z = c(100, 1500, 2000, 2600, 5000), spend = c(0.05, 3, 20, 40, 150),
  g = c("north", "south", "west", "south", "north"), a = c(1, -1, NA, 0.5, -2), b = c(NA, 2, -1, 0.3, NA),
  day = as.Date(c("2020-02-29", "2020-12-31", "2021-01-01", "2021-06-06", "2020-07-04"))
)
year <- function(x) as.numeric(format(x, "%Y"))
month <- function(x) as.numeric(format(x, "%m"))
weekday <- function(x) as.numeric(format(x, "%u"))

case <- function(formula, where = NULL, weights = NULL, at = new) {
  # The rows are picked first, since lm(subset =) would learn knots from the others too.
  rows <- if (is.null(where)) d else d[which(eval(str2lang(where), d)), ]
  rows$.w <- if (is.null(weights)) 1 else rows[[weights]]
  fit <- suppressWarnings(lm(as.formula(formula), rows, weights = .w))
  s <- summary(fit)
  bounds <- suppressWarnings(predict(fit, at, interval = "confidence"))[seq_len(nrow(new)), ]
  list(
    formula = formula, where = where, weights = weights, on_new = identical(at, new), n = nobs(fit), terms = I(names(coef(fit))),
    coef = I(unname(coef(fit))), se = I(unname(s$coefficients[, 2])), r2 = s$r.squared, adj_r2 = s$adj.r.squared,
    f = unname(s$fstatistic[1]), aic = AIC(fit), fit = unname(bounds[, "fit"]), lower = unname(bounds[, "lwr"]),
    first_fitted = unname(fitted(fit)[1:3])
  )
}

# R would cut new rows into equal intervals of their own range, so such cases predict the first rows among all.
cases <- list(
  case("y ~ ns(x)"),
  case("y ~ ns(x, 2)"),
  case("y ~ ns(x, df = 3) + g"),
  case("y ~ ns(x, df = 4) * g", weights = "w"),
  case("y ~ ns(x, df = 9)"),
  case("y ~ ns(x, df = 6, intercept = TRUE) - 1"),
  case("y ~ ns(x, knots = c(5, 1), Boundary.knots = c(-1, 10))"),
  case("y ~ ns(x, df = 4, Boundary.knots = c(0, 9))"),
  case("y ~ ns(spend, df = 5) + ns(log(z), 3)"),
  case("y ~ ns(day, df = 3)"),
  case("y ~ bs(x)"),
  case("y ~ bs(x, df = 7) + bs(z, df = 3, degree = 1)"),
  case("y ~ bs(x, df = 6, degree = 2, intercept = TRUE) - 1"),
  case("y ~ bs(x, knots = c(2, 2, 7), Boundary.knots = c(-2, 11))"),
  case("y ~ bs(spend, df = 7)"),
  case("y ~ cut(x, c(0, 2.5, 10, 12))"),
  case("y ~ cut(z, c(-Inf, 1500, 2000.5, 2004, Inf), right = FALSE) + cut(x, 4)", at = d),
  case("y ~ cut(spend, c(0, 10, 30, 200), include.lowest = TRUE) * x"),
  case("y ~ cut(z, c(0, 1500, 2500, 9000), dig.lab = 4) + cut(x, c(-9, 5, 20), c(\"low\", \"high\"))"),
  case("y ~ relevel(cut(x, 3, labels = c(\"lo\", \"mid\", \"hi\")), ref = \"mid\")", at = d),
  case("y ~ pmin(x, 5) + pmax(x - 8, z/1000 - 2, 0) + asinh(spend) + sin(2 * pi * x/7)"),
  case("y ~ ifelse(x > 4, a, b) + ifelse(spend > 0, log(spend), 0)"),
  case("y ~ ifelse(is.na(a), 0, a) + is.na(a)"),
  case("y ~ ifelse(x > 8, \"top\", ifelse(x > 2, \"middle\", \"bottom\"))"),
  case("y ~ I(a > 0 & b > 0) + x"),
  case("y ~ I(a > 0 | !b > 0 & g != \"west\")"),
  case("y ~ I(g %in% c(\"north\", \"west\")) + I(day >= \"2021-01-01\")"),
  case("y ~ year(day) + factor(month(day)) + factor(weekday(day))"),
  case("y ~ x + g + offset(z/400)"),
  case("y ~ offset(a) + x + offset(sqrt(spend)) - 1", weights = "w"),
  case("y ~ ns(x, df = 4) + scale(z) + poly(spend, 2)", where = "a > 0 | b > 0"),
  case("y ~ log(spend) + g + offset(z/400)", where = "spend > 0 & day < '2021-10-01'")
)
new$day <- format(new$day)
out <- list(software = R.version.string, new = as.list(new), cases = cases)
jsonlite::write_json(out, "formulas.json", auto_unbox = TRUE, digits = NA, na = "null", null = "null")
