package job

import (
	"testing"
	"time"

	"github.com/sluice/sluice/internal/testkit/formattest"
)

// A large result is stored in this form, in the bucket or the data folder.
func TestAResultKeepsItsFormat(t *testing.T) {
	result := Result{
		ID: "invoice-42", API: "books", Key: "a", State: Dead, Attempts: 1,
		Status: 422, Headers: map[string]string{"A": "b"}, Body: []byte(`{"why":"<no>"}`), BodyBase64: []byte{0}, Truncated: true,
		Error:    &Failure{Code: "rejected", Message: "422"},
		Waiting:  &Waiting{Reason: "its turn", Until: time.Unix(1, 0).UTC()},
		Metadata: []byte(`{"n":1.50}`),
	}
	formattest.Written(t, "result-1.json", result.JSON())
	formattest.Pinned[Result](t, "result-1.json")
}
