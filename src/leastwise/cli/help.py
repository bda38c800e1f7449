"""The layout of --help: each command's examples, and its options under headings."""

from typing import Any

from typer.core import TyperCommand

EXAMPLES = {
    "ols": (
        'leastwise ols "price ~ area + town" houses.csv --check',
        'leastwise ols "log(price) ~ area | town + year" houses.csv --cluster town',
    ),
    "iv": ('leastwise iv "wage ~ age | school ~ distance" wages.csv --cov HC3',),
    "ridge": ('leastwise ridge "price ~ ." houses.csv --save model.json',),
    "lasso": ('leastwise lasso "price ~ ." houses.csv --rule 1se --report report.html',),
    "subsets": ('leastwise subsets "price ~ ." houses.csv --method forward',),
    "pcr": ('leastwise pcr "price ~ ." houses.csv --components 2 --save other.json',),
    "predict": ("leastwise predict model.json houses.csv --interval prediction -o out.csv",),
    "score": ("leastwise score model.json houses.csv",),
    "compare": ("leastwise compare model.json other.json -o table.tex",),
    "export": ("leastwise export model.json --table houses --dialect postgres",),
}

# In the order shown. An option that is not listed belongs to its command, and comes first.
_SECTIONS = {
    "Standard errors": "cov cluster lags sigma2",
    "Rows, weights and groups": "where impute weights weight_kind by window",
    "Cross-validation and time": "cv folds seed time gap unit",
    "Diagnostics and tests": "check explain anova test vif estimate event_study",
    "Marginal effects": "slopes means pairs adjust for_each",
    "Prediction": "at interval level method scale unseen contributions calibrate inverse replicates reading_weight",
    "Output": "output save report title focus style as_json held_out influence effects event_plot",
    "Reading files": "sheet header skip separator decimal encoding missing dates years_from percent as_is",
    "General": "threads help",
}
_HEADINGS = {name: heading for heading, names in _SECTIONS.items() for name in names.split()}
_OWN = {("subsets", "method")}  # options that mean something else in one command


class SectionedCommand(TyperCommand):
    """A command whose help shows its examples, and then its options by subject."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        examples = EXAMPLES[self.name or ""]
        with formatter.section("Examples" if len(examples) > 1 else "Example"):
            formatter.write("".join(f"  {example}\n" for example in examples))  # unwrapped, to be copied
        sections: dict[str, list[Any]] = {heading: [] for heading in ("Arguments", "Options", *_SECTIONS)}
        headings = {name: heading for name, heading in _HEADINGS.items() if (self.name, name) not in _OWN}
        places = {name: k for k, name in enumerate(headings)}
        for parameter in sorted(self.get_params(ctx), key=lambda each: places.get(each.name or "", -1)):
            if parameter.param_type_name == "argument":
                sections["Arguments"].append((parameter.metavar, getattr(parameter, "help", "")))
            else:
                sections[headings.get(parameter.name or "", "Options")].append(parameter.get_help_record(ctx))
        for heading, records in sections.items():
            if records:
                with formatter.section(heading):
                    formatter.write_dl(records)

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        arguments = [each.metavar or "" for each in self.get_params(ctx) if each.param_type_name == "argument"]
        return [*arguments, "[OPTIONS]"]
