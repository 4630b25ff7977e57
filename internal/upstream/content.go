package upstream

import (
	"bytes"
	"io"
	"net/http"

	"github.com/sluice/sluice/internal/job"
)

// setContent gives the request its Content-Type, and the body in that type's format.
func setContent(req *http.Request, call Call) error {
	// The type is unknown when the configured header refers to a secret. The resolved
	// header is in the request by now.
	contentType := call.API.ContentTypes().Of(call.Job)
	if contentType != "" && contentType != job.UnknownType {
		req.Header.Set("Content-Type", contentType)
	}
	body, err := call.Job.BodyAs(req.Header.Get("Content-Type"))
	if err != nil {
		return err
	}
	if len(body) > 0 {
		req.Body = io.NopCloser(bytes.NewReader(body))
		req.ContentLength = int64(len(body))
	}
	return nil
}
