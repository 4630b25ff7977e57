package redisgate

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/valkey-io/valkey-go"

	"github.com/sluice/sluice/internal/gate"
)

const (
	// defaultTimeout bounds a dial, and the wait for a server that has gone silent.
	defaultTimeout = 5 * time.Second
	// bufferSize holds a few hundred commands; the client's default is eight times that.
	bufferSize = 64 << 10
	// flushEvery spaces the writes to a busy connection, so that each carries more
	// commands. A lone caller is not held up.
	flushEvery = 40 * time.Microsecond
)

var urlOptions = []string{
	"addr", "ca_file", "db", "master_set", "prefix", "sentinel_password", "sentinel_username", "timeout",
}

// A target is what a URL says.
type target struct {
	option valkey.ClientOption
	prefix string
}

// parseURL quotes no part of the URL in an error, because an unescaped character can
// move a password into any part. That is also why it does not use [valkey.ParseURL].
func parseURL(text string) (*target, error) {
	parsed, query, err := splitURL(strings.TrimSpace(text))
	if err != nil {
		return nil, err
	}
	password, _ := parsed.User.Password()
	option := valkey.ClientOption{
		Username: parsed.User.Username(),
		Password: password,
		Sentinel: valkey.SentinelOption{
			MasterSet: query.Get("master_set"),
			Username:  query.Get("sentinel_username"),
			Password:  query.Get("sentinel_password"),
		},
		DisableRetry:        true,
		DisableCache:        true,
		MaxFlushDelay:       flushEvery,
		PipelineMultiplex:   -1, // one connection a node: the server runs one script at a time
		ReadBufferEachConn:  bufferSize,
		WriteBufferEachConn: bufferSize,
	}

	hosts := append([]string{parsed.Host}, query["addr"]...)
	for _, host := range hosts {
		addr, err := address(host, option.Sentinel.MasterSet != "")
		if err != nil {
			return nil, err
		}
		option.InitAddress = append(option.InitAddress, addr)
	}

	db := cmp.Or(query.Get("db"), strings.Trim(parsed.Path, "/"), "0")
	option.SelectDB, err = strconv.Atoi(db)
	if err != nil || option.SelectDB < 0 {
		return nil, errors.New("the database must be a number, as in redis://host:6379/0")
	}

	timeout, err := gate.ParseSpan(cmp.Or(query.Get("timeout"), defaultTimeout.String()))
	if err != nil || timeout <= 0 {
		return nil, errors.New("the timeout must be a length of time, such as 2s")
	}
	option.ConnWriteTimeout = timeout
	option.Dialer.Timeout = timeout
	option.Sentinel.Dialer.Timeout = timeout

	option.TLSConfig, err = tlsConfig(parsed, query.Get("ca_file"))
	if err != nil {
		return nil, err
	}
	option.Sentinel.TLSConfig = option.TLSConfig
	return &target{option: option, prefix: cmp.Or(query.Get("prefix"), defaultPrefix)}, nil
}

func splitURL(text string) (*url.URL, url.Values, error) {
	const escape = "percent-encode any of @ / ? # % in a password"
	u, err := url.Parse(text)
	if err != nil || strings.Contains(u.Path+u.RawQuery, "@") || strings.Contains(text, "#") {
		return nil, nil, errors.New("it cannot be read: write redis://user:password@host:6379/0, and " + escape)
	}
	if !slices.Contains([]string{"redis", "rediss", "valkey", "valkeys"}, u.Scheme) {
		return nil, nil, errors.New("it must start with redis://, valkey://, or for TLS rediss:// or valkeys://")
	}
	query, err := url.ParseQuery(u.RawQuery)
	if err != nil {
		return nil, nil, errors.New("its options cannot be read: " + escape)
	}
	for name := range query {
		if !slices.Contains(urlOptions, name) {
			return nil, nil, fmt.Errorf("it has an unknown option: use %s", strings.Join(urlOptions, ", "))
		}
	}
	return u, query, nil
}

func address(hostPort string, sentinel bool) (string, error) {
	u := url.URL{Host: hostPort}
	port := "6379"
	if sentinel {
		port = "26379"
	}
	port = cmp.Or(u.Port(), port)
	n, err := strconv.ParseUint(port, 10, 16)
	if err != nil || n == 0 || u.Hostname() == "" {
		return "", errors.New("it needs a host, and a port from 1 to 65535 if it has one")
	}
	return net.JoinHostPort(u.Hostname(), port), nil
}

func tlsConfig(u *url.URL, caFile string) (*tls.Config, error) {
	if u.Scheme != "rediss" && u.Scheme != "valkeys" {
		if caFile != "" {
			return nil, errors.New("ca_file is for TLS: start the URL with rediss://")
		}
		return nil, nil
	}
	// A cluster may name its nodes by address, so all are checked against this name.
	config := &tls.Config{ServerName: u.Hostname(), MinVersion: tls.VersionTLS12}
	if caFile == "" {
		return config, nil
	}
	pem, err := os.ReadFile(caFile)
	if err != nil {
		return nil, fmt.Errorf("ca_file: %w", err)
	}
	config.RootCAs = x509.NewCertPool()
	if !config.RootCAs.AppendCertsFromPEM(pem) {
		return nil, fmt.Errorf("ca_file: %s holds no PEM certificate", caFile)
	}
	return config, nil
}
