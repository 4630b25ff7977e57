package upstream

import (
	"maps"
	"net/http"
)

// withSpellings returns a Conn that writes each of req's headers as its author
// spelled it. Until it is written, every name is canonical, so no guard or default
// can miss a header, and none can be sent twice.
func withSpellings(conn Conn, req *http.Request, call Call) Conn {
	spellings := map[string]string{}
	for name, written := range call.Job.HeaderSpellings {
		if req.Header.Get(name) == call.Job.Headers[name] {
			spellings[name] = written // the value is the job's, and not one that replaced it
		}
	}
	maps.Copy(spellings, call.API.HeaderSpellings)
	if len(spellings) == 0 {
		return conn
	}
	return spellingConn{Conn: conn, spellings: spellings}
}

type spellingConn struct {
	Conn
	// spellings maps a canonical name to the one to write.
	spellings map[string]string
}

func (c spellingConn) RoundTrip(req *http.Request) (*http.Response, error) {
	respelled := *req
	respelled.Header = maps.Clone(req.Header)
	for name, written := range c.spellings {
		values, ok := req.Header[name]
		if !ok {
			continue
		}
		delete(respelled.Header, name)
		respelled.Header[written] = values
		if name == "User-Agent" {
			respelled.Header[name] = nil // or net/http would add its own
		}
	}
	return c.Conn.RoundTrip(&respelled)
}
