"""Commands for letting recipients download their own copies."""

from pathlib import Path

from clmtracing import api
from clmtracing.api.distribution import REPO
from clmtracing.cli.shell import COMMON, Common, Flag, ListenerOptions, app


@app.command
def distribute(
    watermark: str,
    /,
    *,
    repo: str = REPO,
    listener: ListenerOptions = None,
    base: Path | None = None,
    common: Common = COMMON,
) -> None:
    """Serve each recipient their own copy, as the Hugging Face Hub would, behind their token.

    Parameters
    ----------
    repo
        The name that recipients load the model by.
    base
        Where the base is now, if it has moved.
    """

    def started(url: str) -> None:
        common.report(
            {"url": url, "repo": repo}, f"Serving {repo} at {url}", "Recipients set HF_ENDPOINT and HF_TOKEN."
        )

    api.distribute(common.open(), watermark, repo=repo, listener=listener, base=base, started=started)


@app.command
def token(watermark: str, recipient: str, /, *, revoke: Flag = False, common: Common = COMMON) -> None:
    """Make a recipient's download token, in place of any that they had. It is shown only once."""
    if revoke:
        api.revoke_token(common.open(), watermark, recipient)
        common.report({"recipient": recipient, "token": None}, f"{recipient} now has no token.")
    else:
        made = api.new_token(common.open(), watermark, recipient)
        common.report({"recipient": recipient, "token": made}, made)


@app.command
def downloads(watermark: str, /, *, common: Common = COMMON) -> None:
    """List who fetched what."""
    found = api.downloads(common.open(), watermark)
    lines = ["{at}  {recipient}  {address}  {file}  {length:,} bytes from {start:,}".format(**one) for one in found]
    common.report({"downloads": found}, *lines or ["No downloads."])
