# Makes subsets.json, which tests/r/test_subsets.py compares leastwise with, on the made-up data of tall.csv.
# Run it in this folder: Rscript make_subsets.R
# It needs leaps, pls and jsonlite. subsets.json records the versions that made it.

library(leaps)
library(pls)
tall <- read.csv("tall.csv")
X <- with(tall, cbind(x, z, u, x^2, x * z, z * u, sin(u), cos(3 * x)))
colnames(X) <- paste0("x", 1:8)

searched <- function(method, weights = FALSE, intercept = TRUE) {
  w <- if (weights) tall$w else rep(1, nrow(X))
  search <- regsubsets(X, tall$y, weights = w, intercept = intercept, method = method)
  found <- summary(search)
  terms <- apply(found$which[, colnames(X)], 1, function(chosen) paste(colnames(X)[chosen], collapse = " + "))
  c(
    list(method = method, weights = weights, intercept = intercept, terms = unname(terms), coef = unname(coef(search, 4))),
    found[c("rss", "rsq", "adjr2", "cp", "bic")]
  )
}
searches <- list(
  searched("exhaustive"), searched("forward"), searched("backward"),
  searched("exhaustive", weights = TRUE), searched("exhaustive", intercept = FALSE)
)

on_components <- function(scale) {
  y <- tall$y
  fit <- pcr(y ~ X, scale = scale, validation = "CV", segments = unname(split(seq_along(y), tall$fold)))
  list(
    standardize = scale, mse = as.vector(fit$validation$PRESS) / length(y),
    variance = unname(cumsum(explvar(fit))) / 100, fitted = as.vector(fitted(fit)[1:5, 1, 3])
  )
}

versions <- sapply(c("base", "leaps", "pls"), function(name) as.character(packageVersion(name)), simplify = FALSE)
values <- list(versions = versions, searches = searches, pcr = lapply(c(TRUE, FALSE), on_components))
jsonlite::write_json(values, "subsets.json", digits = I(15), auto_unbox = TRUE, pretty = TRUE)
