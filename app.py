"""The Streamlit app. Start it with `clmtracing app`, which puts it on loopback behind a launch token."""

from pathlib import Path

import streamlit as st

from clmtracing.ui import session

HERE = Path(__file__).parent
PAGES = {
    "": {"home": "home"},
    "Make": {"create": "add_circle", "select": "grid_on", "embed": "model_training", "issue": "group_add"},
    "Check": {"probe": "science", "inspect": "query_stats", "evaluate": "leaderboard"},
    "Use": {"trace": "radar", "cater": "stylus_note", "jobs": "list_alt"},
}
TITLES = {"cater": "CATER"}


def main() -> None:
    st.set_page_config(page_icon=str(HERE / "assets/icon.svg"), layout="wide")
    session.workspace()
    st.logo(str(HERE / "assets/logo.svg"), icon_image=str(HERE / "assets/icon.svg"), size="large")
    st.html(HERE / "assets/style.css")
    menu = {
        section: [
            st.Page(f"pages/{name}.py", title=TITLES.get(name, name.title()), icon=f":material/{icon}:")
            for name, icon in pages.items()
        ]
        for section, pages in PAGES.items()
    }
    st.navigation(menu, expanded=True).run()
    # Only now, so that looking at the hardware does not hold up the first paint.
    session.devices()


if __name__ == "__main__":
    main()
