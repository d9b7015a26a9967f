import streamlit as st

from clmtracing import api, figures
from clmtracing.ui import jobs, session
from clmtracing.ui.widgets import header

STRATEGIES = {"scale-free": "SRW, scale-free", "srw": "SRW, as published", "random": "Random", "emmark": "EmMark"}
WEIGHTS = (0.0, 1e-5, 1e-4, 1e-3, 0.01, 0.1, 0.3, 1.0, 3.0, 10.0, 100.0, 1e4, 1e6)

header("Select", "Choose the few weights that may change: those that the watermark needs and ordinary use does not.")
workspace, watermark = session.workspace(), session.current_watermark()
name, stored = watermark.name, watermark.settings

if stored.is_baseline:
    st.info("This baseline trains whole tensors, so it has no entries to select.")
    st.stop()
if watermark.stage == "created":
    job = jobs.latest("score", name)
    st.write("Two short fine-tunes score every weight. After that, you can change the selection with no more training.")
    if st.button("Score the weights", type="primary", disabled=jobs.busy(job)):
        jobs.start("score", name=name)
    jobs.watch(job)
    st.stop()

scores = api.scores(workspace, name)
training = jobs.busy(jobs.latest("train", name))
first, second, third, fourth = st.columns(4)
# Seeded through the session, so that saving a value does not reset the widget that holds it.
keys = {field: f"{field} {watermark.created} {name}" for field in ("selection", "alpha", "beta", "t")}
for field, key in keys.items():
    if key not in st.session_state or training:
        st.session_state[key] = getattr(stored, field)
weights = sorted({*WEIGHTS, st.session_state[keys["alpha"]], st.session_state[keys["beta"]]})
strategy = first.selectbox(
    "Strategy", scores.strategies, format_func=STRATEGIES.__getitem__, key=keys["selection"], disabled=training
)
alpha = second.select_slider(
    "α: weight of the watermark score", weights, format_func="{:g}".format, key=keys["alpha"], disabled=training
)
beta = third.select_slider(
    "β: weight of the performance score", weights, format_func="{:g}".format, key=keys["beta"], disabled=training
)
t = fourth.slider("t: entries in each layer", 1, max(scores.max_t, stored.t), key=keys["t"], disabled=training)

selection = api.reselect(workspace, name, selection=strategy, alpha=alpha, beta=beta, t=t)
settings = stored.changed(selection=strategy, alpha=alpha, beta=beta, t=t)
with st.container(horizontal=True, vertical_alignment="center"):
    state = (
        "The watermark is trained, so changes here only explore."
        if watermark.stage == "ready"
        else "This is the selection that gets trained."
    )
    st.markdown(
        f"**{selection.entries:,} entries**, {selection.entries / watermark.base.parameters:.3%} of the model. {state}"
    )
    session.next_step(watermark)

if "srw" not in scores.strategies:
    st.info("This watermark was embedded with a strategy that needs no S_w or S_p, so there are none to draw.")
    st.stop()

st.subheader("Scores by block and module", anchor=False)
st.plotly_chart(figures.score_heatmaps(scores, settings), key="heatmaps")
st.subheader("Inside one matrix", anchor=False)
matrix = st.selectbox("Matrix", scores.tensors, help="Tiles show mean scores, and dots the chosen entries.", width=500)
st.plotly_chart(figures.matrix_view(scores, matrix, settings, selection.indices[matrix]), key="matrix")
left, right = st.columns(2, gap="large")
left.subheader("One score against the other", anchor=False)
left.plotly_chart(figures.score_scatter(scores, selection.indices), key="scatter")
right.subheader("Overlap with other strategies", anchor=False)
right.plotly_chart(figures.overlap_bars(selection), key="overlap")
