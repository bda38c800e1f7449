# Makes panel.csv and panel.json, which tests/r/test_panel.py compares leastwise with.
# Run it in this folder: Rscript make_panel.R
# It needs fixest, jsonlite and sandwich. panel.json records the versions that made it.

# The data is made up: an unbalanced, shuffled panel with shocks to firms and to years. No firm has the year 2007.
library(fixest)
set.seed(2)
years <- setdiff(2000:2016, 2007)
panel <- expand.grid(firm = 1:25, year = years)
panel <- panel[sample(nrow(panel), 340), ]
shocks <- function() rnorm(25)[panel$firm] + cumsum(rnorm(17))[panel$year - 1999] / 2 + rnorm(nrow(panel))
panel$x <- round(shocks(), 2)
panel$z <- round(shocks() + rnorm(25)[panel$firm] * (panel$year - 2008) / 4, 2)
panel$y <- round(1 + panel$x - panel$z + shocks() + rnorm(25)[panel$firm] * panel$x, 3)
panel$w <- round(runif(nrow(panel), 0.2, 3), 2)
panel$industry <- (panel$firm - 1) %/% 2
write.csv(panel, "panel.csv", row.names = FALSE, quote = FALSE)
panel <- read.csv("panel.csv")

by_fixest <- function(formula, vcov, options, weights = NULL) {
  w <- if (is.null(weights)) NULL else panel[[weights]]
  fit <- feols(as.formula(formula), panel, weights = w, vcov = vcov, fixef.tol = 1e-11)
  table <- coeftable(fit)
  list(formula = formula, options = c(options, weights = weights), se = I(table[, 2]), p = I(table[, 4]))
}

cases <- list()
for (weights in list(NULL, "w")) {
  for (formula in c("y ~ x + z", "y ~ x + z | firm", "y ~ x + z | firm + year")) {
    cases <- c(cases, list(
      by_fixest(formula, ~ firm + year, list(cluster = c("firm", "year")), weights),
      by_fixest(formula, ~ year + industry, list(cluster = c("year", "industry")), weights),
      by_fixest(formula, DK(3) ~ year, list(cov = "HAC", lags = 3, time = "year"), weights)
    ))
  }
  fit <- lm(y ~ x + z, panel, weights = if (is.null(weights)) NULL else w)
  cases <- c(cases, list(list(
    formula = "y ~ x + z",
    options = c(list(cov = "HAC", lags = 6), weights = weights),
    se = sqrt(diag(sandwich::NeweyWest(fit, lag = 6, prewhite = FALSE, adjust = TRUE)))
  )))
}

packages <- c("base", "fixest", "sandwich")
versions <- sapply(packages, function(name) as.character(packageVersion(name)), simplify = FALSE)
values <- list(versions = versions, cases = cases)
jsonlite::write_json(values, "panel.json", digits = I(15), auto_unbox = TRUE, pretty = TRUE)
