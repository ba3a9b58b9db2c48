"""What is said of a destination, a bucket and its keys."""

from rankscope import names
from rankscope.messages.text import Template

NO_DESTINATION = Template(
    "NoDestination",
    "There is no destination. Set ${spec.destination}, or the chart's value destination.url for everyone.",
    "There is no destination. Ask an administrator to set the chart's destination.url.",
)
SECRET_NEEDED = Template(
    "SecretNeeded",
    "Without ${spec.destination.secretRef}, {allowed} is allowed. Set it to a Secret with keys of your own.",
    "${page}Without a Secret of its own, {allowed} is allowed. The page's buttons use the chart's.",
    "Without a Secret of its own, {allowed} is allowed.",
)
SECRET_MISSING = Template("SecretMissing", "There is no {secret}. Create or label it, then $again.")
BUCKET_UNAVAILABLE = Template("BucketUnavailable", "The $bucket is unavailable.")
RETRY_WHEN_AVAILABLE = Template(
    "RetryWhenAvailable", "No trainer was disturbed. Once the $bucket is available, $again."
)
CHECK_THE_DESTINATION = Template(
    "CheckTheDestination", "No trainer was disturbed. Check the destination and its keys, then $again."
)
CORRECT_THE_DESTINATION = Template(
    "CorrectTheDestination",
    "Correct the chart's destination, or name yours with ${spec.destination} and ${spec.destination.secretRef}.",
    "Correct the chart's destination.",
)
CORRECT_OR_UPGRADE = Template(
    "CorrectOrUpgrade",
    "Correct ${spec.destination} and its flags; if they are right, upgrade the chart to this command's version.",
    "Upgrade the chart to this command's version.",
)

TRY_ANOTHER_ENDPOINT = Template(
    "TryAnotherEndpoint",
    "${page}The $bucket is unavailable; try again in a moment. If this machine reaches it at another address, "
    "start rankscope ui again with --endpoint URL.",
    "The $bucket is unavailable; try again in a moment. If this machine reaches it at another address, name that "
    "with --endpoint.",
)
SET_S3_KEYS = Template(
    "SetS3Keys",
    "Set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. Outside AWS, set AWS_ENDPOINT_URL too.",
)
SET_GOOGLE_KEYS = Template(
    "SetGoogleKeys", "Run gcloud auth application-default login, or set GOOGLE_APPLICATION_CREDENTIALS."
)
RESTART_THE_PAGE = Template("RestartThePage", "${page}Then start rankscope ui again.", "")
ASK_FOR_READER = Template(
    "AskForReader",
    f"With no key of your own, ask an administrator for the Secret {names.READER_SECRET} (docs/guides/storage.md).",
)
RENEW_KEYS = Template("RenewKeys", "The keys may have expired, or may not read {what}. Renew them, and try again.")

# What a user who cannot read a bucket is told to do, after the causes.
READING_ADVICE = (TRY_ANOTHER_ENDPOINT, SET_S3_KEYS, SET_GOOGLE_KEYS, RESTART_THE_PAGE, ASK_FOR_READER, RENEW_KEYS)
