package intake

import "net/http"

// directSender stands for all who invoke the function, since Lambda does not name them.
const directSender = "invoke"

type senderKey struct{}

// Sender returns the ARN that signed a request, "invoke" for a direct invoke, or "".
func Sender(r *http.Request) string {
	sender, _ := r.Context().Value(senderKey{}).(string)
	return sender
}
