package redisgate

import (
	"crypto/tls"
	"errors"
	"io"
	"testing"

	"github.com/sluice/sluice/internal/gate"
)

func TestOnlyAWrongSetupIsPermanent(t *testing.T) {
	for err, want := range map[error]bool{
		errors.New("NOPERM User app has no permissions to run the 'evalsha' command"): true,
		errors.New("DB index is out of range"):                                        true,
		&tls.CertificateVerificationError{Err: errors.New("unknown authority")}:       true,
		errors.New("LOADING Valkey is loading the dataset in memory"):                 false,
		errors.New("READONLY You can't write against a read only replica"):            false,
		errors.New("CLUSTERDOWN The cluster is down"):                                 false,
		errors.New("max number of clients reached"):                                   false,
		io.EOF: false,
	} {
		if got := errors.Is(new(connector).describe(err), gate.ErrPermanent); got != want {
			t.Errorf("%v: permanent is %t", err, got)
		}
	}
}

func TestWrongCredentialsArePermanent(t *testing.T) {
	m, url := startMiniredis(t)
	m.RequireAuth("made-up")
	for url, code := range map[string]string{url: "NOAUTH", "redis://:other@" + m.Addr(): "WRONGPASS"} {
		if err := acquireError(t, open(t, url), code); !errors.Is(err, gate.ErrPermanent) {
			t.Errorf("%v is not permanent", err)
		}
	}
}
