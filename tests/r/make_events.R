# Makes events.csv and events.json, which tests/r/test_events.py compares leastwise with.
# Run it in this folder: Rscript make_events.R
# It needs fixest and jsonlite. events.json records the versions that made it.

# The data is made up: an unbalanced, shuffled panel in which effects grow with time and differ by cohort.
library(fixest)
set.seed(5)
panel <- expand.grid(id = 1:48, year = 2001:2008)
panel <- panel[sample(nrow(panel), 360), ]
panel$cohort <- rep(c(2003, 2005, 2005, 2007, 10000, 10000), 8)[panel$id]
panel$treated <- as.integer(panel$cohort == 2005)
panel$since <- ifelse(panel$cohort == 10000, -1000, panel$year - panel$cohort)
panel$dose <- round(runif(48), 2)[panel$id]
panel$x <- round(rnorm(nrow(panel)) + rnorm(48)[panel$id], 2)
panel$w <- round(runif(nrow(panel), 0.2, 3), 2)
effect <- ifelse(panel$since >= 0, (1 + panel$since) * (2009 - panel$cohort) / 4, 0)
panel$y <- round(effect + panel$x + rnorm(48)[panel$id] + rnorm(8)[panel$year - 2000] + rnorm(nrow(panel)), 3)
write.csv(panel, "events.csv", row.names = FALSE, quote = FALSE)
panel <- read.csv("events.csv")

by_fixest <- function(formula, vcov, options, weights) {
  w <- if (is.null(weights)) NULL else panel[[weights]]
  fit <- feols(as.formula(formula), panel, weights = w, vcov = vcov, fixef.tol = 1e-11)
  table <- coeftable(fit)
  table <- table[grepl("::", rownames(table)), ]
  case <- list(
    formula = formula, options = c(options, weights = weights),
    period = as.numeric(sub("^[a-z]+::(-?[0-9]+).*", "\\1", rownames(table))),
    estimate = unname(table[, 1]), se = unname(table[, 2]), p = unname(table[, 4])
  )
  before <- rownames(table)[case$period < if (grepl("2004", formula)) 2004 else -1]
  if (grepl("sunab", formula)) {
    case$att <- unname(coeftable(summary(fit, agg = "att"))["ATT", ])
  } else {
    case$f_before <- wald(fit, paste0("^", before, "$", collapse = "|"), print = FALSE)$stat
  }
  case
}

formulas <- c(
  "y ~ sunab(cohort, year) | id + year",
  "y ~ x + sunab(cohort, year, ref.p = c(-1, -2)) | id + year",
  "y ~ i(year, treated, ref = 2004) + x | id + year",
  "y ~ i(year, dose, ref = 2004) | id + year",
  "y ~ i(since, ref = c(-1, -1000)) | id + year",
  "y ~ i(year, ref = 2004) + x"
)
cases <- list()
for (weights in list(NULL, "w")) {
  for (formula in formulas) {
    cases <- c(cases, list(
      by_fixest(formula, ~id, list(cluster = "id", cov = "HC1"), weights),
      by_fixest(formula, "hetero", list(cov = "HC1"), weights),
      by_fixest(formula, "iid", list(cov = "classical"), weights)
    ))
  }
}

versions <- sapply(c("base", "fixest"), function(name) as.character(packageVersion(name)), simplify = FALSE)
jsonlite::write_json(list(versions = versions, cases = cases), "events.json", digits = I(15), auto_unbox = TRUE)
