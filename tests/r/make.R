# Makes tall.csv, wide.csv and values.json, which tests/r/test_values.py compares leastwise with.
# Run it in this folder: Rscript make.R
# It needs car, jsonlite, lmtest, MASS and sandwich. values.json records the versions that made it.

# The data is made up. The error's variance grows with u, which has no effect on the mean of y.
set.seed(1)
n <- 90
tall <- data.frame(
  x = round(rnorm(n, 5, 2), 2),
  z = round(runif(n, 1, 9), 2),
  u = round(runif(n), 2),
  g = sample(c("mid", "low", "high"), n, replace = TRUE, prob = c(0.5, 0.3, 0.2)),
  h = sample(c("no", "yes"), n, replace = TRUE),
  firm = sample(12, n, replace = TRUE),
  fold = sample(5, n, replace = TRUE),
  w = round(runif(n, 0.2, 3), 2),
  count = sample(0:3, n, replace = TRUE)
)
tall$gappy <- replace(round(rnorm(n), 2), c(4, 30, 31, 77), NA)
noise <- rnorm(12, sd = 0.3)[tall$firm] + rnorm(n) * (0.2 + 4 * tall$u^2)
tall$y <- round(with(tall, 30 + 2 * x - z + 3 * (g == "mid") + 0.4 * x * (h == "yes")) + noise, 3)
wide <- data.frame(round(matrix(rnorm(15 * 40), 15) + rnorm(15), 2), fold = rep(1:5, 3))
wide$y <- round(wide$X1 - 2 * wide$X2 + rnorm(15), 2)
write.csv(tall, "tall.csv", row.names = FALSE, quote = FALSE)
write.csv(wide, "wide.csv", row.names = FALSE, quote = FALSE)
tall <- read.csv("tall.csv")
wide <- read.csv("wide.csv")

new <- data.frame(
  x = c(2.5, 5, 8.25), z = c(7, 1.5, 4), u = c(0.1, 0.5, 0.9), g = c("low", "mid", "high"),
  h = c("yes", "no", "yes"), firm = c(3, 1, 12), gappy = c(0, 1, -1), w = c(0.5, 1, 4), count = c(1, 2, 3)
)

# Each model has a formula, equations to test jointly, a smaller model within it, and perhaps weights.
model <- function(formula, equations, smaller, weights = NULL) {
  list(formula = formula, equations = I(equations), smaller = smaller, weights = weights)
}
models <- list(
  simple = model("y ~ x", "x = 2", "y ~ 1"),
  multiple = model("y ~ x + z + u", c("x + 2 * z = 0", "u = 1"), "y ~ x"),
  factors = model("y ~ x + g + h", c("glow = gmid", "hyes = 2"), "y ~ x + h"),
  interactions = model("y ~ x * h + g * h + z", c("x:hyes = 0", "hyes:glow = hyes:gmid"), "y ~ x + h + g"),
  slopes_by_level = model("y ~ g + g:x", "glow:x = gmid:x", "y ~ g"),
  poly = model("y ~ poly(x, 3) + z", "z = -1", "y ~ x + z"),
  transforms = model("log(y) ~ x + I(x^2) + log(z) + factor(firm)", "x = 0.05", "log(y) ~ x"),
  no_intercept = model("y ~ x + z - 1", "x = 3 * z", "y ~ x - 1"),
  cell_means = model("y ~ g + x - 1", c("ghigh = glow", "gmid = 28"), "y ~ g - 1"),
  aliased = model("y ~ x + z + I(x + z) + g", "glow = gmid", "y ~ x + z"),
  missing = model("y ~ x + gappy + g", "gappy = 0", "y ~ gappy"),
  weighted = model("y ~ x * g + z", c("z = -1", "x:glow = x:gmid"), "y ~ x + z", "w"),
  weighted_no_intercept = model("y ~ x + z - 1", "x = z", "y ~ z - 1", "w"),
  zero_weights = model("y ~ x + z + h", "x + z = 1", "y ~ x", "count")
)

# Rows of weight zero are left out here. lm itself does that, but sandwich would count them in n.
fitted_lm <- function(formula, weights, data = tall) {
  if (is.null(weights)) {
    return(lm(as.formula(formula), data))
  }
  data$weight <- data[[weights]]
  do.call(lm, list(as.formula(formula), data[data$weight > 0, ], weights = quote(weight)))
}

summary_of <- function(fit) {
  about <- summary(fit)
  table <- coef(summary(fit))[match(names(coef(fit)), rownames(coef(about))), , drop = FALSE]
  f <- about$fstatistic
  list(
    terms = names(coef(fit)), n = nobs(fit), df_resid = df.residual(fit),
    coef = table[, 1], se = table[, 2], t = table[, 3], p = table[, 4], vcov = vcov(fit),
    sigma = about$sigma, rss = deviance(fit), r2 = about$r.squared, adj_r2 = about$adj.r.squared,
    f = f[[1]], f_p = pf(f[[1]], f[[2]], f[[3]], lower.tail = FALSE),
    loglik = c(logLik(fit)), aic = AIC(fit), bic = BIC(fit), confint_90 = confint(fit, level = 0.9)
  )
}

# Standard errors, p-values and the joint test under one covariance, without the aliased terms.
inference_of <- function(fit, equations, covariance, df = df.residual(fit)) {
  table <- lmtest::coeftest(fit, covariance, df = df)
  joint <- car::linearHypothesis(fit, equations, vcov. = covariance, singular.ok = TRUE)
  list(se = table[, 2], p = table[, 4], f = joint$F[2], f_p = pf(joint$F[2], joint$Df[2], df, lower.tail = FALSE))
}

errors_of <- function(fit, equations, data = tall) {
  firm <- data[rownames(model.frame(fit)), "firm"]
  clustered <- function(...) {
    inference_of(fit, equations, sandwich::vcovCL(fit, firm, ...), length(unique(firm)) - 1)
  }
  robust <- function(type) inference_of(fit, equations, sandwich::vcovHC(fit, type))
  c(
    list(classical = inference_of(fit, equations, vcov(fit, complete = FALSE))),
    sapply(c("HC0", "HC1", "HC2", "HC3"), robust, simplify = FALSE),
    list(cluster_HC0 = clustered(type = "HC0", cadjust = FALSE), cluster_HC1 = clustered(type = "HC1"))
  )
}

anova_of <- function(table) {
  table <- table[table$Df > 0, ]
  list(term = rownames(table), df = table$Df, sum_sq = table$`Sum Sq`, f = table$`F value`, p = table$`Pr(>F)`)
}

intervals_of <- function(fit, weights) {
  new_weights <- if (is.null(weights)) 1 else new[[weights]]
  bounds <- function(kind) predict(fit, new, interval = kind, level = 0.9, weights = new_weights)
  sapply(c("confidence", "prediction"), bounds, simplify = FALSE)
}

influence_of <- function(fit) {
  list(
    row = as.integer(names(fitted(fit))) - 1, fitted = fitted(fit), residual = residuals(fit),
    leverage = hatvalues(fit), standardized = rstandard(fit), studentized = rstudent(fit),
    cooks_distance = cooks.distance(fit), loo_residual = residuals(fit) / (1 - hatvalues(fit))
  )
}

# Koenker's test on the terms, and White's on the fitted values.
spread_of <- function(fit) {
  figures <- function(test) c(test$statistic, test$p.value)
  rows <- data.frame(e = residuals(fit), f = fitted(fit))
  list(terms = figures(lmtest::bptest(fit)), fitted = figures(lmtest::bptest(e ~ 1, ~ f + I(f^2), data = rows)))
}

# bgtest takes neither weights nor aliased columns, so it is given the weighted rows of the others.
serial_of <- function(fit) {
  roots <- sqrt(if (is.null(weights(fit))) 1 else weights(fit))
  X <- model.matrix(fit)[, !is.na(coef(fit))] * roots
  y <- model.response(model.frame(fit)) * roots
  test <- lmtest::bgtest(y ~ X - 1, type = "F")
  c(test$statistic, test$p.value)
}

# Against a mean for each combination of the columns. The response is made to have a gap that no curve fills.
lack_of_fit_of <- function(terms, cells, weights = NULL) {
  response <- "I(y + 12 * (firm == 5)) ~ "
  table <- anova(fitted_lm(paste0(response, terms), weights), fitted_lm(paste0(response, cells), weights))
  list(formula = paste0(response, terms), weights = weights, test = c(table$F[2], table$`Pr(>F)`[2]))
}

values_of <- function(model) {
  fit <- fitted_lm(model$formula, model$weights)
  nested <- anova(fitted_lm(model$smaller, model$weights), fit)
  has_spread_tests <- is.null(model$weights) && attr(terms(fit), "intercept") == 1
  c(model, list(
    summary = summary_of(fit),
    errors = errors_of(fit, model$equations),
    anova_1 = anova_of(anova(fit)),
    anova_2 = anova_of(suppressMessages(car::Anova(fit, type = 2, singular.ok = TRUE))),
    nested = list(rss = nested$RSS, df = nested$Df, sum_sq = nested$`Sum of Sq`, f = nested$F, p = nested$`Pr(>F)`),
    intervals = intervals_of(fit, model$weights),
    influence = influence_of(fit),
    breusch_godfrey = serial_of(fit),
    spread = if (has_spread_tests) spread_of(fit)
  ))
}

# Frequency weights mean that the rows are repeated.
frequency <- local({
  repeated <- tall[rep(seq_len(n), tall$count), ]
  fit <- fitted_lm("y ~ x * h + z", NULL, repeated)
  list(
    formula = "y ~ x * h + z", equations = I("x + z = 1"),
    summary = summary_of(fit), errors = errors_of(fit, "x + z = 1", repeated)
  )
})

# Ridge is least squares with one more row for each penalised column.
ridge_coef <- function(X, y, w, alpha, standardize) {
  scales <- if (standardize) sqrt(diag(cov.wt(X[, -1], w, method = "ML")$cov)) else rep(1, ncol(X) - 1)
  penalty <- cbind(0, diag(sqrt(alpha) * scales))
  lm.fit(rbind(X * sqrt(w), penalty), c(y * sqrt(w), 0 * scales))$coefficients
}

held_out_error <- function(X, y, w, folds, ...) {
  errors <- numeric(length(y))
  for (fold in unique(folds)) {
    out <- folds == fold
    errors[out] <- y[out] - X[out, , drop = FALSE] %*% ridge_coef(X[!out, ], y[!out], w[!out], ...)
  }
  weighted.mean(errors^2, w)
}

alphas <- c(0.05, 3, 400)
ridge_of <- function(file, formula, weights = NULL) {
  data <- read.csv(file)
  X <- model.matrix(as.formula(formula), data)
  w <- if (is.null(weights)) rep(1, nrow(X)) else data[[weights]]
  path <- function(standardize) {
    list(
      coef = t(sapply(alphas, function(alpha) ridge_coef(X, data$y, w, alpha, standardize))),
      mse = sapply(alphas, function(alpha) held_out_error(X, data$y, w, data$fold, alpha, standardize))
    )
  }
  list(
    file = file, formula = formula, weights = weights, terms = colnames(X),
    standardized = path(TRUE), plain = path(FALSE),
    plain_loo = sapply(alphas, function(alpha) held_out_error(X, data$y, w, seq_along(w), alpha, FALSE)),
    mass = if (is.null(weights)) coef(MASS::lm.ridge(as.formula(formula), data, lambda = alphas))
  )
}

packages <- c("base", "car", "lmtest", "MASS", "sandwich")
values <- list(
  versions = sapply(packages, function(name) as.character(packageVersion(name)), simplify = FALSE),
  new = as.list(new),
  models = lapply(models, values_of),
  frequency = frequency,
  lack_of_fit = list(
    line = lack_of_fit_of("firm", "factor(firm)"),
    curve = lack_of_fit_of("poly(firm, 2)", "factor(firm)"),
    weighted = lack_of_fit_of("firm + h", "interaction(firm, h)", "w")
  ),
  vif = list(formula = "y ~ x + z + g + h", values = car::vif(lm(y ~ x + z + g + h, tall))[, "GVIF"]),
  alphas = alphas,
  ridge = list(
    tall = ridge_of("tall.csv", "y ~ x * h + z + g"),
    weighted = ridge_of("tall.csv", "y ~ x + z + g", "w"),
    wide = ridge_of("wide.csv", "y ~ . - fold")
  )
)
jsonlite::write_json(values, "values.json", digits = I(15), auto_unbox = TRUE, na = "null", null = "null", pretty = TRUE)
