# Makes answers.json from tall.csv, for tests/r/test_answers.py. Run it in this folder: Rscript make_answers.R
# It needs car, emmeans, jsonlite, numDeriv and sandwich. answers.json records the versions that made it.
library(splines)
tall <- read.csv("tall.csv")

errors <- list(
  classical = function(fit) list(vcov = vcov(fit), df = fit$df.residual),
  HC3 = function(fit) list(vcov = sandwich::vcovHC(fit, "HC3"), df = fit$df.residual),
  cluster = function(fit) list(vcov = sandwich::vcovCL(fit, tall[rownames(fit$model), "firm"], "HC1"), df = 11)
)
fitted <- function(case) {
  do.call(lm, list(as.formula(case$formula), quote(tall), weights = if (isTRUE(case$weighted)) quote(w)))
}
under_each <- function(cases, compute) {
  lapply(cases, function(case) {
    fit <- fitted(case)
    c(case, list(errors = lapply(errors, function(of) compute(case, fit, of(fit)))))
  })
}

means <- under_each(list(
  list(formula = "y ~ g * h + x + log(z)", term = "g"),
  list(formula = "y ~ g * h + x + log(z)", term = "g", by = "h"),
  list(formula = "y ~ g * poly(x, 2) + h:z + gappy", term = "g", weighted = TRUE),
  list(formula = "y ~ g * x + I(x^2) + h", term = "g", by = "x", at = list(x = c(3, 6.5), h = "yes")),
  list(formula = "log(y) ~ factor(fold) + g + ns(x, df = 3) + offset(u / 10)", term = "fold"),
  list(formula = "y ~ 0 + g:h + z", term = c("h", "g"))
), function(case, fit, errors) {
  # emmeans varies its first name fastest, and leastwise its last.
  grid <- emmeans::emmeans(
    fit, rev(case$term), by = case$by, at = as.list(case$at), vcov. = errors$vcov, df = errors$df, nesting = NULL
  )
  table <- function(object, ...) {
    rows <- as.data.frame(summary(object, infer = TRUE, ...))
    estimate <- if (is.null(rows$emmean)) rows$estimate else rows$emmean
    list(estimate = estimate, se = rows$SE, p = rows$p.value, lower = rows$lower.CL, upper = rows$upper.CL)
  }
  adjustments <- c(tukey = "tukey", holm = "holm", none = "none")
  list(means = table(grid), pairs = lapply(adjustments, function(adjust) table(pairs(grid), adjust = adjust)))
})

slopes <- under_each(list(
  list(formula = "y ~ poly(x, 3) * h + log(z)", column = "x", by = "h"),
  list(formula = "y ~ x * log(z) + I(x^2 / z) + sqrt(z):g", column = "z", weighted = TRUE),
  list(formula = "y ~ ns(x, df = 4) * h + gappy", column = "x", by = "g"),
  list(formula = "y ~ bs(log(z), df = 5) + x + offset(z^2 / 10)", column = "z"),
  list(formula = "y ~ poly(x, 2, raw = TRUE):z + exp(x / 10) + asinh(x * u)", column = "x", by = "fold")
), function(case, fit, errors) {
  rows <- tall[rownames(fit$model), ]
  columns <- function(step) {
    rows[[case$column]] <- rows[[case$column]] + step
    frame <- suppressWarnings(model.frame(delete.response(terms(fit)), rows, xlev = fit$xlevels))
    offset <- model.offset(frame)
    cbind(model.matrix(delete.response(terms(fit)), frame), if (is.null(offset)) 0 else offset)
  }
  rates <- matrix(numDeriv::jacobian(columns, 0, method.args = list(eps = 1e-3, r = 2)), nrow(rows))
  groups <- if (is.null(case$by)) rep(1, nrow(rows)) else rows[[case$by]]
  gradients <- rowsum(rates, groups) / as.vector(table(groups))
  own <- gradients[, -ncol(gradients), drop = FALSE]
  list(estimate = I(drop(gradients %*% c(coef(fit), 1))), se = I(sqrt(rowSums((own %*% errors$vcov) * own))))
})

options(contrasts = c("contr.sum", "contr.poly"))
anova3 <- under_each(list(
  list(formula = "y ~ g * h + x"),
  list(formula = "y ~ g * h * x", weighted = TRUE),
  list(formula = "y ~ g / h + poly(x, 2) * h"),
  list(formula = "y ~ 0 + g * h + z")
), function(case, fit, errors) {
  table <- car::Anova(fit, type = 3, vcov. = errors$vcov)
  table <- table[!rownames(table) %in% c("(Intercept)", "Residuals"), ]
  list(term = rownames(table), df = table$Df, f = table$F)
})
options(contrasts = c("contr.treatment", "contr.poly"))

estimates <- under_each(list(
  list(formula = "y ~ x + z + u + g", expressions = c("x + 2 * z - 1", "x / z", "exp(gmid - glow) * sqrt(x)", "x^u"))
), function(case, fit, errors) {
  rows <- do.call(rbind, lapply(case$expressions, function(text) car::deltaMethod(fit, text, vcov. = errors$vcov)))
  list(estimate = rows$Estimate, se = rows$SE)
})

packages <- c("car", "emmeans", "numDeriv", "sandwich")
versions <- c(list(R = as.character(getRversion())), sapply(packages, function(name) format(packageVersion(name))))
values <- list(versions = versions, means = means, slopes = slopes, anova3 = anova3, estimates = estimates)
jsonlite::write_json(values, "answers.json", auto_unbox = TRUE, digits = I(15), pretty = TRUE)
