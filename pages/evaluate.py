import streamlit as st

from clmtracing import api, figures
from clmtracing.evaluation.attacks.catalogue import KINDS
from clmtracing.evaluation.results import Harm, Survival
from clmtracing.ui import jobs, session
from clmtracing.ui.studies import study_form, study_results
from clmtracing.ui.widgets import header, pick_recipient, table

header("Evaluate", "Compare methods on your own model, or find what one copy has lost and what it survives.")
workspace = session.workspace()
view = st.segmented_control(
    "View",
    ["Studies", "Harm to a copy", "Attacks on a copy"],
    default="Studies",
    required=True,
    label_visibility="collapsed",
)

if view == "Studies":
    titles = api.study_titles(workspace)
    study_form(is_first=not titles)
    if titles:
        study_results(workspace, titles)
    else:
        st.info("There is no study yet. Run one: it needs no watermark of yours.", icon=":material/flag:")
    st.stop()

watermark = session.current_watermark("issued")
name = watermark.name
recipient = pick_recipient(workspace, name, watermark.recipient_count)

if view == "Harm to a copy":
    job = jobs.latest("harm", name, recipient)
    with st.container(horizontal=True, vertical_alignment="bottom"):
        help_text = "Or type a file's path. With none, only the quick measures are taken."
        problems = st.multiselect("Problems", ["humaneval", "mbpp"], accept_new_options=True, help=help_text)
        count = st.number_input("How many of them", 1, value=None, placeholder="All", width=160)
        completions = st.number_input("Completions for each", 1, 1000, help="pass@k needs at least k.", width=180)
        if st.button("Measure the harm", type="primary", disabled=jobs.busy(job)):
            sampling = api.Sampling(problem_count=count, completions=completions)
            jobs.start("harm", recipient, name=name, recipient=recipient, problems=problems, sampling=sampling)
    jobs.watch(job)
    if job and job.result:
        harm = Harm.model_validate(job.result)
        with st.container(horizontal=True):
            st.metric("KL from the base", f"{harm.drift.kl:.4f}", border=True, help="Nats a token, on held-out code.")
            st.metric("Top-1 agreement", f"{harm.drift.top1_agreement:.1%}", border=True)
            st.metric("Perplexity", f"{harm.drift.perplexity:.2f}", border=True)
            st.metric("The base's perplexity", f"{harm.drift.base_perplexity:.2f}", border=True)
        if compared := {source: one.comparison for source, one in harm.scores.items() if one.comparison}:
            st.plotly_chart(figures.harm_plot({"this copy": compared}), key="harm")
            table(harm.as_rows(), "harm.csv", latex=True)
else:
    job = jobs.latest("attack", name, recipient)
    quick = [kind for kind in KINDS if KINDS[kind].family == "weights"]
    kinds = st.multiselect("Attacks", KINDS, quick, help="Each runs at rising strengths, on a copy in memory.")
    tuning = api.Tuning()
    if any(KINDS[kind].family == "tuning" for kind in kinds):
        left, right = st.columns(2)
        data = left.text_input("Fine-tuning data", placeholder="Python's standard library").strip()
        tuning = api.Tuning(data=data or None, steps=right.number_input("Fine-tuning steps", 1, value=tuning.steps))
    if st.button("Attack the copy", type="primary", disabled=jobs.busy(job) or not kinds):
        attacks = [attack for kind in kinds for attack in api.ladder(kind, tuning=tuning)]
        jobs.start("attack", recipient, name=name, recipient=recipient, attacks=attacks)
    jobs.watch(job)
    if job and job.result:
        survivals = [Survival.model_validate(one) for one in job.result]
        st.plotly_chart(figures.survival_plot({"this copy": survivals}), key="survival")
        table([one.as_row() for one in survivals], "attacks.csv", latex=True)
