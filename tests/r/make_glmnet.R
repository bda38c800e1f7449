# Makes glmnet.json, which tests/r/test_glmnet.py compares leastwise with, on the made-up data of tall.csv.
# Run it in this folder: Rscript make_glmnet.R
# It needs glmnet and jsonlite. glmnet.json records the versions that made it.

library(glmnet)
tall <- read.csv("tall.csv")
X <- model.matrix(~ x + z + u + g + h, tall)[, -1]
exactly <- list(thresh = 1e-24, maxit = 1e8)

fitted <- function(a, lambda = 0.6, weights = FALSE, standardize = TRUE, intercept = TRUE, free = NULL, positive = FALSE) {
  fit <- glmnet(
    X, tall$y,
    alpha = a, lambda = lambda, weights = if (weights) tall$w else NULL, standardize = standardize,
    intercept = intercept, penalty.factor = as.numeric(!colnames(X) %in% free),
    lower.limits = if (positive) ifelse(colnames(X) %in% free, -Inf, 0) else -Inf, control = exactly
  )
  list(
    a = a, lambda = lambda, weights = weights, standardize = standardize, intercept = intercept,
    free = I(as.character(free)), positive = positive, coef = as.vector(coef(fit))
  )
}

fits <- list()
for (a in c(1, 0.4, 0)) {
  fits <- c(fits, list(
    fitted(a), fitted(a, weights = TRUE), fitted(a, standardize = FALSE), fitted(a, intercept = FALSE),
    fitted(a, free = c("z", "u")), fitted(a, positive = TRUE), fitted(a, weights = TRUE, free = "z", positive = TRUE)
  ))
}

searched <- function(weights) {
  search <- cv.glmnet(
    X, tall$y,
    lambda = 3 * 0.8^(0:29), foldid = as.integer(factor(tall$fold)), weights = if (weights) tall$w else NULL,
    control = exactly
  )
  c(list(weights = weights), search[c("lambda", "cvm", "cvsd", "lambda.min", "lambda.1se")], list(coef = as.vector(coef(search))))
}

versions <- sapply(c("base", "glmnet"), function(name) as.character(packageVersion(name)), simplify = FALSE)
values <- list(versions = versions, fits = fits, searches = lapply(c(FALSE, TRUE), searched))
jsonlite::write_json(values, "glmnet.json", digits = I(15), auto_unbox = TRUE, pretty = TRUE)
