"""The Evaluate page's studies."""

from typing import get_args

import streamlit as st

from clmtracing import api, figures
from clmtracing.evaluation.studies.plans import ORIGINAL, TABLES
from clmtracing.evaluation.studies.presets import StudyPreset
from clmtracing.evaluation.studies.summary import entries
from clmtracing.evaluation.studies.tables import LEGEND, OVERVIEW
from clmtracing.files import decode_text
from clmtracing.ui import jobs
from clmtracing.ui.widgets import reporting_errors, table

_DATA = {"humaneval": "HumanEval", "mbpp": "MBPP", "tuning_data": "Fine-tuning data", "corpus": "CodeMark's corpus"}


def study_form(is_first: bool) -> None:
    job, fields = jobs.latest("study"), api.Choices.model_fields
    with st.expander("New study", expanded=is_first), reporting_errors():
        columns = st.columns(4)
        preset = columns[0].selectbox("Preset", get_args(StudyPreset), help="`small` takes an hour or so on two cores.")
        texts = {"model": columns[1].text_input("Model", placeholder="The preset's")}
        number = columns[2].selectbox(
            "Measure", [0, *TABLES], format_func=lambda n: f"Table {n}. {TABLES[n].title}" if n else "Everything"
        )
        seeds = columns[3].number_input("Seeds", 1, 20)
        for column, (field, label) in zip(st.columns(4), _DATA.items(), strict=True):
            hint = fields[field].default or "The preset's"
            texts[field] = column.text_input(label, placeholder=hint, help="A file on this machine, or a hub name.")
        given = {field: text.strip() for field, text in texts.items() if text.strip()}
        choices = api.Choices(preset=preset, tables=[number] if number else [], seeds=list(range(seeds)), **given)
        left, right = st.columns(2)
        title = left.text_input("Study name", placeholder=choices.title).strip() or choices.title
        upload = right.file_uploader(
            "Or a plan of your own", "json", help="`clmtracing study --print-plan` writes one."
        )
        if st.button("Run the study", type="primary", disabled=jobs.busy(job)):
            plan = api.Plan.model_validate_json(decode_text(upload.getvalue(), upload.name)) if upload else None
            jobs.start("study", title, title=title, plan=plan or api.make_plan(choices))
    jobs.watch(job)


def study_results(workspace: api.Workspace, titles: list[str]) -> None:
    with st.container(horizontal=True, vertical_alignment="bottom"):
        study = api.get_study(workspace, st.selectbox("Study", titles, width=300))
        found = entries(study)
        models = list(dict.fromkeys(entry.model for entry in found))
        model = st.selectbox("Plots for", models, width=400) if len(models) > 1 else next(iter(models), None)
        st.text(f"{len(study.results)} of {study.cells} cells measured")
    if not (found := [entry for entry in found if entry.model == model and entry.method != ORIGINAL]):
        return
    left, right = st.columns(2, gap="large")
    left.subheader("Cost and drift", anchor=False)
    left.plotly_chart(figures.cost_plot(found), key="cost")
    if comparisons := {entry.method: entry.comparisons for entry in found if entry.comparisons}:
        right.subheader("Problems solved, beside the base", anchor=False)
        right.plotly_chart(figures.harm_plot(comparisons), key="harm")
    attacked = {entry.method: [one for runs in entry.survivals.values() for one in runs] for entry in found}
    if any(attacked.values()):
        st.subheader("What survives each attack", anchor=False)
        st.plotly_chart(figures.survival_plot(attacked), key="survival")
    tables = api.study_tables(study)
    title = st.selectbox("Table", tables, width=500)
    st.caption(LEGEND if title == OVERVIEW else "Rates are in percent, with 95% intervals in brackets.")
    table(tables[title], "table.csv", latex=True)
