"""Advice that was written for someone with YAML or a command line, as steps that the page's reader can take."""

import re

from rankscope.messages.advice import without_fields

_PHRASES = {
    r"Set spec\.destination, or the chart's value (\S+) for everyone": r"Ask an administrator to set the chart's \1",
    r"Without spec\.destination\.secretRef,": "Without a Secret of its own,",
    r"Add a secretRef with keys of your own\.": "The page's buttons use the chart's.",
    r", or name yours with --destination and --secret": "",
    r"Correct --destination and its flags; if they are right, upgrade": "Upgrade",
    r"Check --context\.": "Check this machine's connection to it.",
    r"Name (another|yours) with -n\.": "Switch to another namespace above.",
    r"name your own namespace with -n\b": "switch to your own namespace above",
    r"(Did you mean|(?<=\w) or) -n (?=[-a-z0-9]+(\?| or ))": r"\1 ",
    r" For any other, select its pods with -l\.": "",
    r"\brankscope capture --pyspy\b": "the CPU profile",
    r"Leave it out of the merge with --ranks\.": "Leave its rank out.",
    r"\bRun rankscope doctor\b": "Check the installation",
    r" List them with kubectl get profilesessions\.": "",
    r"Follow it with: rankscope capture prof/\S+ -n \S+": "Wait until it has ended.",
    r"\bname that with --endpoint\b": "start rankscope ui again with --endpoint URL",
    r"(set AWS_ENDPOINT_URL too\.|set GOOGLE_APPLICATION_CREDENTIALS\.)": r"\1 Then start rankscope ui again.",
}


def for_the_page(text: str) -> str:
    text = without_fields(text)
    for phrase, replacement in _PHRASES.items():
        text = re.sub(phrase, replacement, text)
    return text
