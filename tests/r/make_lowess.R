# Makes lowess.json, which tests/r/test_lowess.py compares leastwise with.
# Run it in this folder: Rscript make_lowess.R
# It needs jsonlite. The data is made up.

set.seed(3)
dose <- rep(1:6, each = 5)
skewed <- round(rlnorm(150), 3)
tied <- c(rep(0, 30), round(runif(20, 1, 5), 2), 40)
even <- round(runif(400, -2, 2), 3)
samples <- list(
  replicates = list(x = dose, y = round(dose - 5 * (dose == 3) + rnorm(30, sd = 0.3), 2)),
  skewed = list(x = skewed, y = round(sqrt(skewed) + rnorm(150, sd = 0.2), 2)),
  tied = list(x = tied, y = round(tied + rnorm(51), 2)),
  binary = list(x = even, y = rbinom(400, 1, plogis(2 * even - 1))),
  few = list(x = even[1:25], y = round(rnorm(25), 2), span = 2 / 3)
)
cases <- lapply(samples, function(sample) {
  fit <- lm(y ~ x, sample)
  fitted <- coef(fit)[[1]] + coef(fit)[[2]] * sample$x # lm's own differ between tied rows, by their rounding
  span <- if (is.null(sample$span)) 1 / 3 else sample$span
  c(sample, list(trend = lowess(fitted, resid(fit), f = span, iter = 0)))
})
values <- list(versions = list(base = as.character(packageVersion("base"))), cases = cases)
jsonlite::write_json(values, "lowess.json", digits = I(15), auto_unbox = TRUE, pretty = TRUE)
