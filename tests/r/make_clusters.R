# estimatr's CR2 on data of our own. Run in this folder: Rscript make_clusters.R
library(estimatr)
set.seed(20)
sizes <- c(3, 41, 7, 1, 18, 9, 60, 5, 12, 26, 2, 14)
school <- rep(seq_along(sizes), sizes)
n <- length(school)
d <- data.frame(
  school = school,
  room = paste(school, sample(1:2, n, TRUE)),
  x = round(rnorm(n) + rnorm(12)[school], 3),
  z = round(rlnorm(n, 0, 1.5), 3),
  g = sample(c("a", "b", "c"), n, TRUE),
  treated = as.integer(school %in% c(2, 5, 8))
)
d$y <- round(1 + d$x + rnorm(12)[school] + rnorm(n) * (1 + d$treated), 3)
write.csv(d, "clusters.csv", row.names = FALSE)

kept <- d[ave(d$x, d$room, FUN = length) > 1, ]
fits <- list(
  "y ~ treated" = lm_robust(y ~ treated, d, clusters = school),
  "y ~ x + z + treated + g" = lm_robust(y ~ x + z + treated + g, d, clusters = school),
  "y ~ x * g - 1" = lm_robust(y ~ x * g - 1, d, clusters = school),
  "y ~ x + z + factor(school)" = lm_robust(y ~ x + z + factor(school), d, clusters = school),
  "y ~ x + z + g | school" = lm_robust(y ~ x + z + g, d, clusters = school, fixed_effects = ~school),
  "y ~ x + z | room" = lm_robust(y ~ x + z, kept, clusters = school, fixed_effects = ~room)
)
values <- lapply(fits, function(fit) {
  list(terms = I(fit$term), se = I(fit$std.error), df = I(fit$df), p = I(fit$p.value), lower = I(fit$conf.low))
})
jsonlite::write_json(values, "clusters.json", digits = I(15), pretty = TRUE)
