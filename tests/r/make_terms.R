# Makes terms.json, which tests/r/test_terms.py compares leastwise with.
# Run it in this folder: Rscript make_terms.R
# It needs jsonlite, and reads tall.csv.

library(splines)
tall <- read.csv("tall.csv")
formulas <- c("y ~ x * g + poly(z, 2)", "log(y) ~ ns(x, df = 3) + g:h + g + offset(u)")
cases <- lapply(formulas, function(formula) {
  terms <- predict(lm(as.formula(formula), tall), tall[1:4, ], type = "terms")
  list(formula = formula, terms = as.list(as.data.frame(terms)), constant = attr(terms, "constant"))
})
jsonlite::write_json(cases, "terms.json", digits = NA, auto_unbox = TRUE, pretty = TRUE)
