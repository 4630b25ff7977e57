//go:build services

package redisgate

import (
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/testkit/valkeytest"
)

func TestConformanceOnValkey(t *testing.T) { conform(t, valkeytest.Start(t).URL+"/3") }

func TestScriptAgreesWithGoOnValkey(t *testing.T) { agree(t, valkeytest.Start(t).URL, 300) }

func TestBatchOnValkey(t *testing.T) {
	server := valkeytest.Start(t)
	server.Do("LPUSH", "sluice:list", "not a string")
	batchAnswersEachCall(t, open(t, server.URL))
	if got := server.Info("cmdstat_eval"); !strings.HasPrefix(got, "calls=1,") {
		t.Errorf("EVAL: %s, want one call for the whole batch", got)
	}
}

func TestTLSWithAPassword(t *testing.T) {
	server := valkeytest.StartTLS(t, "p@ss/w#rd")
	conform(t, server.URL)

	err := acquireError(t, open(t, strings.Replace(server.URL, "rd@", "rm@", 1)), "WRONGPASS")
	if strings.Contains(err.Error(), "ss/w") {
		t.Errorf("the error shows the password: %v", err)
	}
	withoutCA, _, _ := strings.Cut(server.URL, "?")
	_ = acquireError(t, open(t, withoutCA), "certificate")
}

func TestUserWithOnlyTheDocumentedRights(t *testing.T) {
	server := valkeytest.Start(t, "user app on >secret ~sluice:* +evalsha +eval +get +set +time +info +ping +select +cluster|slots +cluster|shards")
	store := open(t, "valkey://app:secret@"+server.Addr+"/1")
	acquire(t, store, "k", hourly(t, 1), gate.Granted)
	acquire(t, store, "k", hourly(t, 1), gate.Full)
	server.Do("CONFIG", "SET", "maxmemory", "1gb", "maxmemory-policy", "allkeys-lru")
	if warning, err := store.Warning(t.Context()); err != nil || warning == "" {
		t.Errorf("got the warning %q and %v", warning, err)
	}
}

func TestNamesListsOnlyWhatHasThePrefix(t *testing.T) {
	server := valkeytest.Start(t, "user app on >secret ~sluice:* +@all -scan")
	store := open(t, server.URL)
	for _, key := range []string{"a*[/1", "a*[/2", "ab[/3"} {
		acquire(t, store, key, hourly(t, 1), gate.Granted)
	}
	names, err := store.Names(t.Context(), "a*[/")
	slices.Sort(names)
	if err != nil || !slices.Equal(names, []string{"a*[/1", "a*[/2"}) {
		t.Errorf("got %q and %v", names, err)
	}
	names, err = open(t, "valkey://app:secret@"+server.Addr).Names(t.Context(), "a")
	if !errors.Is(err, gate.ErrUnlisted) {
		t.Errorf("a user who may not scan got %q and %v", names, err)
	}
}

func TestCluster(t *testing.T) {
	nodes := valkeytest.StartCluster(t)
	t.Run("ConnectionsDoNotGrowWithCallers", func(t *testing.T) { crowdShares(t, nodes...) })
	conform(t, nodes[0].URL)
	for _, node := range nodes {
		if node.Info("db0") == "" {
			t.Errorf("%s was given no keys", node.Addr)
		}
	}
	nodes[2].Do("CONFIG", "SET", "maxmemory", "1gb", "maxmemory-policy", "allkeys-lfu")
	if warning, err := open(t, nodes[0].URL).Warning(t.Context()); err != nil || !strings.Contains(warning, nodes[2].Addr) {
		t.Errorf("got the warning %q and %v, want one about %s", warning, err, nodes[2].Addr)
	}
}

func TestConnectionsDoNotGrowWithCallers(t *testing.T) { crowdShares(t, valkeytest.Start(t)) }

func crowdShares(t *testing.T, nodes ...*valkeytest.Server) {
	const (
		callers         = 2000
		keys            = 20
		amount          = 30
		mostConnections = 4
	)
	count := func(node *valkeytest.Server) int {
		n, err := strconv.Atoi(node.Info("total_connections_received"))
		must(t, err)
		return n
	}
	before := make([]int, len(nodes))
	for i, node := range nodes {
		before[i] = count(node) + 1 // the next count connects too
	}
	store := open(t, nodes[0].URL+"?timeout=1m")
	r := hourly(t, amount)
	var (
		done    sync.WaitGroup
		granted atomic.Int64
	)
	for i := range callers {
		done.Go(func() {
			d, err := store.Acquire(t.Context(), strconv.Itoa(i%keys), r, 0)
			if err != nil {
				t.Error(err)
			} else if d.Verdict == gate.Granted {
				granted.Add(1)
			}
		})
	}
	done.Wait()
	if granted.Load() != keys*amount {
		t.Errorf("%d were granted, want %d", granted.Load(), keys*amount)
	}
	for i, node := range nodes {
		if n := count(node) - before[i]; n > mostConnections {
			t.Errorf("%s took %d connections, want at most %d", node.Addr, n, mostConnections)
		}
	}
}

// recovers waits until the store can write again, without spending anything.
func recovers(t *testing.T, store *Store) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(10 * time.Millisecond) {
		_, err := store.Amend(t.Context(), "probe", gate.Amendment{}, 0)
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("the store did not recover: %v", err)
		}
	}
}

func TestSentinelFailover(t *testing.T) {
	sentinel := valkeytest.StartSentinel(t)
	t.Run("Before", func(t *testing.T) { conform(t, sentinel.URL) })

	store := open(t, sentinel.URL)
	r := hourly(t, 3)
	leased := r
	leased.Lease = "held"
	leased.LeaseFor = time.Hour
	leased.Concurrency = 1
	acquire(t, store, "k", r, gate.Granted)
	d := acquire(t, store, "k", leased, gate.Granted)

	sentinel.Failover()
	recovers(t, store)
	next := leased
	next.Lease = "next"
	acquire(t, store, "k", next, gate.Busy)
	must(t, store.Settle(t.Context(), "k", gate.Settlement{Grant: leased, At: d.At}, d.At))
	acquire(t, store, "k", next, gate.Granted)
	acquire(t, store, "k", r, gate.Full)

	t.Run("After", func(t *testing.T) { conform(t, sentinel.URL) })
}

func TestDemotedServerIsDialledAgain(t *testing.T) {
	server := valkeytest.Start(t)
	other := valkeytest.New(t)
	store := open(t, server.URL)
	recovers(t, store)
	server.Do("REPLICAOF", "127.0.0.1", strings.TrimPrefix(other.Addr, "127.0.0.1:"))
	_ = acquireError(t, store, "READONLY")
	if store.connector.current.Load() != nil {
		t.Error("the connection to the replica was kept")
	}
	server.Do("REPLICAOF", "NO", "ONE")
	acquire(t, store, "k", hourly(t, 1), gate.Granted)
}

func TestOneCommandADecisionEvenAfterScriptFlush(t *testing.T) {
	server := valkeytest.Start(t)
	store := open(t, server.URL)
	r := request(t, gate.Limit{Amount: 10, Period: time.Hour}, gate.Limit{Amount: 5000, Period: 24 * time.Hour})
	for i := range 10 {
		if i == 5 {
			server.Do("SCRIPT", "FLUSH")
		}
		r.Lease = strconv.Itoa(i)
		r.LeaseFor = time.Hour
		r.Concurrency = 20
		acquire(t, store, "k", r, gate.Granted)
	}
	r.Lease = "last"
	acquire(t, store, "k", r, gate.Full)
	for command, want := range map[string]string{"evalsha": "calls=11,", "eval": "calls=2,", "get": "calls=11,"} {
		if got := server.Info("cmdstat_" + command); !strings.HasPrefix(got, want) {
			t.Errorf("%s: %s, want %s", command, got, want)
		}
	}
}

func TestRestartKeepsWhatWasPersisted(t *testing.T) {
	server := valkeytest.New(t, "appendonly yes", "appendfsync always")
	store := open(t, server.URL)
	r := hourly(t, 2)
	_ = acquireError(t, store, "refused") // not started yet
	server.Start()
	acquire(t, store, "k", r, gate.Granted)
	server.Stop()
	_ = acquireError(t, store, server.Addr)
	server.Start()
	recovers(t, store)
	acquire(t, store, "k", r, gate.Granted)
	acquire(t, store, "k", r, gate.Full)
}

func TestEveryKeyExpiresOnceItStopsMattering(t *testing.T) {
	server := valkeytest.Start(t)
	store := open(t, server.URL)
	now := gate.At(time.Now())
	check := func(key string) {
		t.Helper()
		state, err := store.Load(t.Context(), key, now)
		must(t, err)
		reply := server.Do("PEXPIRETIME", "sluice:"+key)
		millis, err := reply.AsInt64()
		must(t, err)
		// The slack above the second is for a script that was slow to finish.
		if late := gate.Instant(millis * 1000).Sub(state.Until); late < -time.Millisecond || late > 30*time.Second {
			t.Errorf("key %s expires %v after it stops mattering", key, late)
		}
	}
	for a := range gate.LeakyBucket + 1 {
		key := a.String()
		r := request(t, gate.Limit{Amount: 1, Period: 366 * 24 * time.Hour, Algorithm: a})
		d := acquire(t, store, key, r, gate.Granted)
		check(key)
		must(t, store.Settle(t.Context(), key, gate.Settlement{Grant: r, At: d.At}, now))
		check(key)
		must(t, store.Settle(t.Context(), key, gate.Settlement{Grant: r, At: d.At, Actual: []int64{3}}, now))
		check(key)
	}
	acquire(t, store, "lease", gate.Request{Lease: "a", LeaseFor: time.Hour}, gate.Granted)
	check("lease")
	for _, until := range []gate.Instant{now.Add(time.Hour), math.MaxInt64} {
		_, err := store.Amend(t.Context(), "paused", gate.Amendment{From: "p", To: "p", Until: until}, now)
		must(t, err)
		check("paused")
	}
	_, err := store.Replace(t.Context(), "replaced", gate.State{Until: now.Add(time.Hour)}, now)
	must(t, err)
	check("replaced")

	acquire(t, store, "nothing", gate.Request{}, gate.Granted)
	if keys, rest, _ := strings.Cut(strings.TrimPrefix(server.Info("db0"), "keys="), ","); !strings.HasPrefix(rest, "expires="+keys+",") {
		t.Errorf("of %s keys: %s", keys, rest)
	}
}

func TestWarningAboutEviction(t *testing.T) {
	server := valkeytest.Start(t)
	store := open(t, server.URL)
	for _, c := range []struct {
		memory, policy string
		warns          bool
	}{
		{"1gb", "noeviction", false},
		{"0", "allkeys-lru", false},
		{"1gb", "allkeys-lru", true},
		{"1gb", "volatile-lru", true},
	} {
		server.Do("CONFIG", "SET", "maxmemory", c.memory, "maxmemory-policy", c.policy)
		warning, err := store.Warning(t.Context())
		if err != nil || (warning != "") != c.warns || (c.warns && !strings.Contains(warning, c.policy)) {
			t.Errorf("%s with %s: got %q and %v", c.policy, c.memory, warning, err)
		}
	}
}

func TestFullServerGrantsNothing(t *testing.T) {
	server := valkeytest.Start(t)
	store := open(t, server.URL)
	recovers(t, store)
	server.Do("CONFIG", "SET", "maxmemory", "1")
	_ = acquireError(t, store, "OOM")
}
