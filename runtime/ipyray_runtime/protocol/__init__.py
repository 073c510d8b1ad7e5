"""The gateway's messages, the rows of its tables, and its actions."""

PROTOCOL_VERSION = 3

# A piece below this size travels inside its message; a larger one goes through the object store.
INLINE_BYTES = 96 * 1024
CHUNK_BYTES = 16 * 1024 * 1024
WINDOW_NAME = "ipyray-window"
MAX_MESSAGE_BYTES = 256 * 1024 * 1024

HEARTBEAT_SECONDS = 1.0
# Silence for this long, from the gateway or from Ray, means that the cluster is lost.
SILENCE_SECONDS = 10.0
# The longest that a waiting cell's work may go on while its link through ssh is down.
MAX_GRACE_SECONDS = 24 * 3600.0

# No item of a map's batch begins later than this after the first.
BATCH_SECONDS = 0.2
# After a call, an actor's task waits this long for the notebook's next.
STAY_SECONDS = 0.01

# How long a node may take to start its first worker and describe itself.
SURVEY_SECONDS = 45.0

TOKEN_HEADER = "ipyray-token"
CODE_TRAILER = "ipyray-code"
# An address and its token outlive a cluster, and no client may slip into the next one unaware.
CLUSTER_HEADER = "ipyray-cluster"
# A gateway's certificate is pinned, so the name in it need not be its host's.
TLS_NAME = "ipyray-gateway"

# The hidden inputs of work that is a call and not a cell.
CALL_ARGUMENTS = "__ipyray_arguments"
CALL_FUNCTION = "__ipyray_function"
CALL_ITEM = "__ipyray_item"
CALL_ITEMS = "__ipyray_items"  # an item that is several arguments

# The topic of a worker's prompt and of its answer, which are JSON.
PROMPT = "prompt"

# In the metadata of a display that a notebook would show only after the cell's value or error.
AFTER_VALUE = "ipyray_after_value"
