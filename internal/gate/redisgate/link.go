package redisgate

import (
	"context"
	"crypto/tls"
	"errors"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/valkey-io/valkey-go"
	"golang.org/x/sync/singleflight"

	"github.com/sluice/sluice/internal/gate"
)

var errClosed = gate.Permanent(errors.New("redis: the store is closed"))

// wrongSetup matches what servers say of wrong credentials, a wrong database, a key
// of another program's, or a command that they lack.
var wrongSetup = regexp.MustCompile(`\b(WRONGPASS|NOAUTH|NOPERM|WRONGTYPE)\b|invalid password|` +
	`without any password|no password is set|DB index is out of range|SELECT is not allowed|unknown command`)

// A connector holds the client. A client reconnects by itself, but cannot be made
// while the server is down, so the link makes it when it is first needed.
type connector struct {
	// option is nil if the client is someone else's.
	option  *valkey.ClientOption
	current atomic.Pointer[valkey.Client]
	dials   singleflight.Group

	mu     sync.Mutex
	closed bool
}

func (l *connector) client(ctx context.Context) (*valkey.Client, error) {
	client := l.current.Load()
	if client != nil {
		return client, nil
	}
	select {
	case <-ctx.Done():
		return nil, l.describe(ctx.Err())
	case result := <-l.dials.DoChan("", func() (any, error) { return l.dial() }):
		return result.Val.(*valkey.Client), result.Err
	}
}

func (l *connector) dial() (*valkey.Client, error) {
	if client := l.current.Load(); client != nil {
		return client, nil
	}
	if l.isClosed() {
		return nil, errClosed
	}
	client, err := valkey.NewClient(*l.option)
	if err != nil {
		if client != nil {
			client.Close()
		}
		return nil, l.describe(err)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		client.Close()
		return nil, errClosed
	}
	l.current.Store(&client)
	return &client, nil
}

func (l *connector) isClosed() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.closed
}

func (l *connector) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
	l.drop(l.current.Load())
}

func (l *connector) drop(client *valkey.Client) {
	if l.option != nil && client != nil && l.current.CompareAndSwap(client, nil) {
		(*client).Close()
	}
}

// failed describes a command's error. After a failover behind one host name
// the connection leads to a replica for good, so that one is given up.
func (l *connector) failed(client *valkey.Client, err error) error {
	if strings.Contains(err.Error(), "READONLY") {
		l.drop(client)
	}
	return l.describe(err)
}

// describe names the server. It hides the passwords, which some servers and
// proxies quote when they refuse a command.
func (l *connector) describe(err error) error {
	place := "redis"
	text := err.Error()
	if l.option != nil {
		place += " at " + l.option.InitAddress[0]
		for _, password := range []string{l.option.Password, l.option.Sentinel.Password} {
			if password != "" {
				text = strings.ReplaceAll(text, password, "(hidden)")
			}
		}
	}
	_, badCertificate := errors.AsType[*tls.CertificateVerificationError](err)
	if badCertificate || wrongSetup.MatchString(err.Error()) {
		err = gate.Permanent(err)
	}
	return &serverError{text: place + ": " + text, cause: err}
}

// A serverError answers [errors.Is] for its cause, but does not give it away.
type serverError struct {
	text  string
	cause error
}

func (e *serverError) Error() string        { return e.text }
func (e *serverError) Is(target error) bool { return errors.Is(e.cause, target) }
