package server

import (
	"io"
	"net"
	"net/http"
	"time"
)

const (
	// baseTimeout is how long a client has to send its headers. A body, in either
	// direction, may take that long and a second more for each slowestRate bytes.
	baseTimeout = 5 * time.Second
	slowestRate = 64 << 10
)

// transferTimeout is how long it may take to move n bytes.
func transferTimeout(n int64) time.Duration {
	return baseTimeout + time.Duration(n/slowestRate)*time.Second
}

// paceBodies lets a large body take as long as it needs, while it keeps coming.
func paceBodies(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.ContentLength != 0 {
			paced := *r // net/http looks at the original body to see what was left unread
			paced.Body = &pacedBody{ReadCloser: r.Body, conn: http.NewResponseController(w), began: time.Now()}
			r = &paced
		}
		next.ServeHTTP(w, r)
	})
}

// A pacedBody moves the read deadline on as its bytes arrive.
type pacedBody struct {
	io.ReadCloser
	conn  *http.ResponseController
	began time.Time
	read  int64
	// ended stops the deadlines. After the end of the body, one would cancel the request's context.
	ended bool
}

func (b *pacedBody) Read(p []byte) (int, error) {
	if !b.ended {
		_ = b.conn.SetReadDeadline(b.began.Add(transferTimeout(b.read))) // a broken connection shows in Read
	}
	n, err := b.ReadCloser.Read(p)
	b.read += int64(n)
	b.ended = err != nil
	return n, err
}

// A pacedListener gives each write a deadline. [http.Server.WriteTimeout] would also
// count the minutes that a call to a slow API can take.
type pacedListener struct{ *net.TCPListener }

func (l pacedListener) Accept() (net.Conn, error) {
	conn, err := l.AcceptTCP()
	if err != nil {
		return nil, err
	}
	return pacedConn{conn}, nil
}

type pacedConn struct{ *net.TCPConn }

func (c pacedConn) Write(p []byte) (int, error) {
	_ = c.SetWriteDeadline(time.Now().Add(transferTimeout(int64(len(p))))) // a broken connection shows in Write
	return c.TCPConn.Write(p)
}
