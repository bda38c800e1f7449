# Makes slopes.json from panel.csv, which make_panel.R makes. tests/r/test_absorbed_slopes.py compares leastwise with it.
# Run it in this folder: Rscript make_slopes.R
# It needs fixest and jsonlite. slopes.json records the versions that made it.
library(fixest)
panel <- read.csv("panel.csv")

by_fixest <- function(effects, vcov, options, weights) {
  formula <- paste("y ~ x |", effects)
  w <- if (is.null(weights)) NULL else panel[[weights]]
  fit <- feols(as.formula(formula), panel, weights = w, vcov = vcov, fixef.tol = 1e-11)
  options <- c(options, weights = weights)
  list(formula = formula, options = options, coef = I(coef(fit)), se = I(se(fit)), k = fit$nparams)
}

cases <- list()
for (weights in list(NULL, "w")) {
  for (effects in c("firm[year]", "firm[year, z]", "firm[z] + year", "firm[z] + year[w]", "firm[year] + year")) {
    cases <- c(cases, list(
      by_fixest(effects, "iid", list(cov = "classical"), weights),
      by_fixest(effects, "hetero", list(cov = "HC1"), weights)
    ))
    if (effects == "firm[year] + year") next # fixest counts the shared trend twice, which is undone for those two only
    cases <- c(cases, list(
      by_fixest(effects, ~firm, list(cov = "HC1", cluster = "firm"), weights),
      by_fixest(effects, ~ firm + year, list(cluster = c("firm", "year")), weights),
      by_fixest(effects, DK(3) ~ year, list(cov = "HAC", lags = 3, time = "year"), weights)
    ))
  }
}

versions <- sapply(c("base", "fixest"), function(name) as.character(packageVersion(name)), simplify = FALSE)
jsonlite::write_json(list(versions = versions, cases = cases), "slopes.json", digits = I(15), auto_unbox = TRUE)
