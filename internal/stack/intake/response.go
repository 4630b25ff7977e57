package intake

import (
	"bytes"
	"net/http"
)

// A bufferedResponse keeps a handler's answer in memory. httptest.ResponseRecorder would
// do the same, but its package has no place in a deployed function.
type bufferedResponse struct {
	status int
	header http.Header
	body   bytes.Buffer
}

func serveBuffered(h http.Handler, r *http.Request) *bufferedResponse {
	response := &bufferedResponse{status: http.StatusOK, header: http.Header{}}
	h.ServeHTTP(response, r)
	return response
}

func (b *bufferedResponse) Header() http.Header         { return b.header }
func (b *bufferedResponse) WriteHeader(status int)      { b.status = status }
func (b *bufferedResponse) Write(p []byte) (int, error) { return b.body.Write(p) }
