// Package httpreply writes the replies that Sluice's HTTP handlers have in common:
// JSON, errors in the form of RFC 9457, and the refusal of a caller who may not enter.
//
// The public middleware links this package, so it imports nothing but the standard
// library and plainjson.
package httpreply

import (
	"bytes"
	"fmt"
	"math"
	"net/http"
	"strconv"

	"github.com/sluice/sluice/internal/text/plainjson"
)

const (
	jsonType    = "application/json"
	problemType = "application/problem+json"
)

// A Problem is an error as RFC 9457 writes it.
type Problem struct {
	Title  string `json:"title"`
	Status int    `json:"status"`
	Detail string `json:"detail"`
	// Field names the part of the request that is at fault.
	Field string `json:"field,omitempty"`
	// Wait is the Retry-After header's value in seconds, before it is rounded up.
	Wait float64 `json:"wait_s,omitempty"`
}

// Problemf returns a problem whose title is the status's own text.
func Problemf(status int, format string, args ...any) *Problem {
	return &Problem{
		Title:  http.StatusText(status),
		Status: status,
		Detail: fmt.Sprintf(format, args...),
	}
}

func (p *Problem) Error() string { return p.Detail }

// Write replies with p, and with a Retry-After header if p has a Wait.
func (p *Problem) Write(w http.ResponseWriter) {
	if p.Wait > 0 {
		w.Header().Set("Retry-After", strconv.FormatFloat(math.Ceil(p.Wait), 'f', 0, 64))
	}
	write(w, p.Status, problemType, encode(p))
}

// Error is like [http.Error], but its body is a [Problem]. It leaves Content-Length
// to the server, since a user's middleware may compress what it writes.
func Error(w http.ResponseWriter, status int, detail string) {
	w.Header().Set("Content-Type", problemType)
	w.WriteHeader(status)
	problem := Problem{Title: http.StatusText(status), Status: status, Detail: detail}
	_ = plainjson.NewEncoder(w).Encode(problem) // this fails only if the caller has gone
}

// JSON replies with v, which must be a value that encoding/json cannot fail on.
func JSON(w http.ResponseWriter, status int, v any) {
	RawJSON(w, status, encode(v))
}

// RawJSON replies with a body that is JSON already.
func RawJSON(w http.ResponseWriter, status int, body []byte) {
	write(w, status, jsonType, body)
}

func encode(v any) []byte {
	var out bytes.Buffer
	_ = plainjson.NewEncoder(&out).Encode(v) // callers pass only plain data
	return out.Bytes()
}

func write(w http.ResponseWriter, status int, contentType string, body []byte) {
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	w.WriteHeader(status)
	_, _ = w.Write(body) // this fails only if the caller has gone
}
