"""What the Streamlit pages share: the launch, the guard, and widgets that keep users' text as text."""
