package reply

import (
	"bytes"
	"iter"
	"net/http"

	"github.com/tidwall/gjson"
)

// An event is one message of a text/event-stream.
type event struct {
	name string
	data []byte
}

// events yields the events of a stream that have a name or data, the last even if no blank
// line ends it. Unlike a client library, it also accepts a bare JSON object as the last event.
func events(stream []byte) iter.Seq[event] {
	return func(yield func(event) bool) {
		var e event
		rest := trimJSON(stream)
		for len(rest) > 0 {
			if rest[0] == '{' && e.empty() {
				e.data = rest // some servers drop the framing for their error
				break
			}
			var line []byte
			line, rest, _ = bytes.Cut(rest, []byte("\n"))
			line = bytes.TrimSuffix(line, []byte("\r"))
			field, value, _ := bytes.Cut(line, []byte(":"))
			switch {
			case string(field) == "event":
				e.name = string(bytes.TrimSpace(value))
			case string(field) == "data":
				e.data = append(e.data, value...)
				e.data = append(e.data, '\n')
			case len(line) == 0 && !e.empty():
				if !yield(e) {
					return
				}
				e = event{}
			}
		}
		if !e.empty() {
			yield(e)
		}
	}
}

func (e event) empty() bool { return e.name == "" && e.data == nil }

// decidingEvent returns the data that says how a stream ended: that of its first
// error, or else of its last event. The stream of a read may simply be a feed of
// errors, so there an unnamed error counts only if it is the last object.
func decidingEvent(resp *Response) (data []byte, failed bool) {
	writes := resp.Request.Writes()
	var last, lastObject []byte
	count := 0
	for e := range events(resp.Body) {
		// An event with another name may be about a step from which the stream recovers.
		aboutWhole := e.name == "" || e.name == "message" || e.name == "failed" || e.name == "failure"
		if e.name == "error" || (writes && aboutWhole && isError(e.data)) {
			return e.data, true
		}
		count++
		last = e.data
		if bytes.HasPrefix(trimJSON(e.data), []byte("{")) {
			lastObject = e.data
		}
	}
	if isError(lastObject) {
		return lastObject, true
	}
	return last, writes && count == 0 && resp.Status == http.StatusOK
}

func isError(object []byte) bool {
	if !bytes.Contains(object, []byte(`"error"`)) {
		return false
	}
	cause := gjson.GetBytes(object, "error")
	return gjson.GetBytes(object, "type").Str == "error" || cause.Str != "" || (cause.IsObject() && holdsAnything(cause))
}

// endsInError reports whether the last line of JSON Lines is an error and nothing else.
func endsInError(lines []byte) bool {
	lines = bytes.TrimSpace(lines)
	last := lines[bytes.LastIndexByte(lines, '\n')+1:]
	return isError(last) && len(gjson.ParseBytes(last).Map()) == 1
}

func (r *Response) isStream() bool { return r.succeededAs("text/event-stream") }

func (r *Response) isJSONLines() bool {
	return r.succeededAs("application/x-ndjson") || r.succeededAs("application/jsonl")
}

func (r *Response) succeededAs(contentType string) bool {
	return r.Status/100 == 2 && hasPrefixFold(r.Header.Get("Content-Type"), contentType)
}
