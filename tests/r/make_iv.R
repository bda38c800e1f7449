# Makes iv.csv and iv.json, which tests/r/test_iv.py compares leastwise with.
# Run it in this folder: Rscript make_iv.R
# It needs AER, estimatr, fixest and jsonlite. iv.json records the versions that made it.

# The data is made up: an unbalanced panel in which x1 and x2 share a shock with y, whose variance is uneven.
suppressMessages({library(AER); library(estimatr); library(fixest)})
set.seed(3)
d <- expand.grid(firm = 1:24, year = 1:14)
d <- d[sample(nrow(d), 300), ]
shocks <- function() rnorm(24)[d$firm] / 2 + rnorm(14)[d$year] / 2 + rnorm(nrow(d))
for (name in c("w", "z1", "z2", "z3")) d[[name]] <- round(shocks(), 2)
d$g <- sample(c("a", "b", "c"), nrow(d), TRUE)
u <- shocks() * (1 + abs(d$z1)) / 2
d$x1 <- round(3 + d$z1 + d$z2 / 2 + d$w / 2 + u / 2 + shocks() / 2, 2)
d$x2 <- round(d$z2 - d$z3 - u / 2 + shocks() / 2, 2)
d$y <- round(1 + d$x1 - d$x2 / 4 + d$w + (d$g == "b") + u, 3)
d$wt <- round(runif(nrow(d), 0.2, 3), 2)
write.csv(d, "iv.csv", row.names = FALSE, quote = FALSE)
d <- read.csv("iv.csv")

case <- function(formula, options, weights, coef, se, ...) {
  names(coef) <- sub("^fit_", "", names(coef))
  list(formula = formula, options = c(options, weights = weights), terms = I(names(coef)), coef = I(unname(coef)),
       se = I(unname(se)), ...)
}

by_fixest <- function(formula, vcov, options, weights) {
  given <- if (is.null(weights)) NULL else d[[weights]]
  fit <- feols(as.formula(formula), d, weights = given, vcov = vcov, fixef.tol = 1e-11)
  first <- summary(fit$iv_first_stage$x1, vcov = vcov)
  case(formula, options, weights, coef(fit), se(fit), first_coef = coef(first)[["z1"]], first_se = se(first)[["z1"]])
}

by_aer <- function(formula, theirs) {
  fit <- ivreg(as.formula(theirs), data = d)
  table <- summary(fit, diagnostics = TRUE)
  tests <- table$diagnostics[, "statistic"]
  case(formula, list(cov = "classical"), NULL, coef(fit), table$coefficients[, 2], r2 = table$r.squared,
       sigma = table$sigma, tests = as.list(tests[!is.na(tests)]))
}

by_estimatr <- function(formula, theirs, kind) {
  if (kind == "CR2") {
    fit <- iv_robust(as.formula(theirs), d, clusters = firm, se_type = kind)
    return(case(formula, list(cluster = "firm"), NULL, coef(fit), fit$std.error, df = I(unname(fit$df))))
  }
  fit <- iv_robust(as.formula(theirs), d, se_type = kind)
  case(formula, list(cov = kind), NULL, coef(fit), fit$std.error)
}

cases <- list()
for (weights in list(NULL, "wt")) {
  for (formula in c("y ~ w + g | x1 ~ z1", "y ~ w | firm | x1 ~ z1 + z2", "y ~ w | firm + year | x1 + x2 ~ z1 + z2 + z3")) {
    cases <- c(cases, list(
      by_fixest(formula, "iid", list(cov = "classical"), weights),
      by_fixest(formula, "hetero", list(cov = "HC1"), weights),
      by_fixest(formula, ~firm, list(cluster = "firm", cov = "HC1"), weights),
      by_fixest(formula, DK(2) ~ year, list(cov = "HAC", lags = 2, time = "year"), weights)
    ))
  }
  cases <- c(cases, list(by_fixest("y ~ w | x1 ~ z1 + z2", ~ firm + year, list(cluster = c("firm", "year")), weights)))
}
pairs <- list(
  c("y ~ w + g | x1 ~ z1 + z2", "y ~ w + g + x1 | w + g + z1 + z2"),
  c("y ~ w | x1 + x2 ~ z1 + z2 + z3", "y ~ w + x1 + x2 | w + z1 + z2 + z3"),
  c("y ~ g | x1 + x1:g ~ z1 + z1:g", "y ~ g + x1 + x1:g | g + z1 + z1:g")
)
for (pair in pairs) {
  cases <- c(cases, list(by_aer(pair[1], pair[2])))
  for (kind in c("HC0", "HC2", "HC3", "CR2")) cases <- c(cases, list(by_estimatr(pair[1], pair[2], kind)))
}

packages <- c("base", "AER", "estimatr", "fixest")
versions <- sapply(packages, function(name) as.character(packageVersion(name)), simplify = FALSE)
jsonlite::write_json(list(versions = versions, cases = cases), "iv.json", digits = I(15), auto_unbox = TRUE, pretty = TRUE)
