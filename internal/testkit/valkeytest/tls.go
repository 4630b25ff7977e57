package valkeytest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"testing"
	"time"
)

// StartTLS starts a server that takes only TLS and wants a password. Its URL
// holds the password and names the file of its self-signed certificate.
func StartTLS(t testing.TB, password string) *Server {
	t.Helper()
	s := New(t)
	certFile := filepath.Join(s.dir, "cert.pem")
	keyFile := filepath.Join(s.dir, "key.pem")
	s.password = password
	s.tls = &tls.Config{RootCAs: selfSign(t, certFile, keyFile)}
	s.URL = fmt.Sprintf("rediss://%s@%s?ca_file=%s", url.UserPassword("", password), s.Addr, url.QueryEscape(certFile))
	s.configure("port 0", "tls-port "+s.port(), "tls-cert-file cert.pem", "tls-key-file key.pem",
		"tls-auth-clients no", fmt.Sprintf("requirepass %q", password))
	s.Start()
	return s
}

func selfSign(t testing.TB, certFile, keyFile string) *x509.CertPool {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	template := &x509.Certificate{
		NotBefore:   time.Now().Add(-time.Hour),
		NotAfter:    time.Now().Add(time.Hour),
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
	}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	must(t, err)
	private, err := x509.MarshalPKCS8PrivateKey(key)
	must(t, err)

	certPEM := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert})
	must(t, os.WriteFile(certFile, certPEM, 0o600))
	must(t, os.WriteFile(keyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}), 0o600))
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(certPEM)
	return roots
}
