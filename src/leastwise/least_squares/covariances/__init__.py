"""Standard errors: classical, heteroskedasticity-consistent, clustered and HAC."""
