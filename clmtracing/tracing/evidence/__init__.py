"""Evidence that a third party can check with no workspace."""

LIMITS = (
    "It cannot prove that the suspect sent these replies. The owner recorded them, and could have written them or "
    "left some out. Repeat the queries yourself.",
    "It cannot prove that the owner is honest. The owner can make any recipient's copy, and could have leaked it.",
    "It cannot prove when the commitment was published, since its date is the owner's own. Ask whoever hosts it.",
    "It shows whose copy answered, not who passed it on. A suspect may also relay queries to that recipient's own API.",
)
