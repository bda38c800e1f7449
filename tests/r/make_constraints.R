# Makes constraints.json, which tests/r/test_constraints.py compares leastwise with, on the made-up data of tall.csv.
# Run it in this folder: Rscript make_constraints.R
# It needs glmnet and jsonlite. constraints.json records the versions that made it.

library(glmnet)
tall <- read.csv("tall.csv")
X <- model.matrix(~ x + z + u + g + h, tall)[, -1]
exactly <- list(thresh = 1e-24, maxit = 1e8)
free <- coef(lm(tall$y ~ X))[-1]
factors <- rep_len(c(0.5, 3, 0, 1), ncol(X))
limit <- signif(abs(free) * rep_len(c(0.5, 10, 0.3), ncol(X)), 2)
lower <- -limit
lower[ncol(X)] <- 0
upper <- limit
upper[ncol(X) - 1] <- 0

fitted <- function(a, standardize) {
  fit <- glmnet(
    X, tall$y,
    alpha = a, lambda = 0.1, weights = tall$w, standardize = standardize, penalty.factor = factors,
    lower.limits = lower, upper.limits = upper, control = exactly
  )
  list(a = a, lambda = 0.1, standardize = standardize, coef = as.vector(coef(fit)))
}

search <- cv.glmnet(
  X, tall$y,
  lambda = 3 * 0.7^(0:14), foldid = as.integer(factor(tall$fold)), penalty.factor = factors,
  lower.limits = lower, upper.limits = upper, control = exactly
)
values <- list(
  versions = sapply(c("base", "glmnet"), function(name) as.character(packageVersion(name)), simplify = FALSE),
  factors = factors, lower = as.vector(lower), upper = as.vector(upper),
  fits = Map(fitted, rep(c(1, 0.4, 0), 2), rep(c(TRUE, FALSE), each = 3)),
  search = search[c("lambda", "cvm", "cvsd")]
)
jsonlite::write_json(values, "constraints.json", digits = I(15), auto_unbox = TRUE, pretty = TRUE)
