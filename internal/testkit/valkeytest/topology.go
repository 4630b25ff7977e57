package valkeytest

import (
	"strconv"
	"testing"
)

// StartCluster starts three primaries that share the slots. Any one's URL
// opens the whole cluster.
func StartCluster(t testing.TB) []*Server {
	t.Helper()
	const size = 3
	const slots = 16384
	var nodes []*Server
	for i := range size {
		bus := freePort(t)
		node := Start(t, "cluster-enabled yes", "cluster-port "+bus)
		node.Do("CLUSTER", "SET-CONFIG-EPOCH", strconv.Itoa(i+1))
		node.Do("CLUSTER", "ADDSLOTSRANGE", strconv.Itoa(i*slots/size), strconv.Itoa((i+1)*slots/size-1))
		for _, earlier := range nodes {
			earlier.Do("CLUSTER", "MEET", "127.0.0.1", node.port(), bus)
		}
		nodes = append(nodes, node)
	}
	for _, node := range nodes {
		node.await("cluster_state:ok", "CLUSTER", "INFO")
	}
	return nodes
}

const masterSet = "sluice"

// A Sentinel watches a primary and its replica.
type Sentinel struct {
	// URL opens a store on whichever server is the primary.
	URL              string
	Primary, Replica *Server

	watcher *Server
}

// StartSentinel starts a primary, a replica and a sentinel that knows both.
func StartSentinel(t testing.TB) *Sentinel {
	t.Helper()
	primary := Start(t, "repl-diskless-sync-delay 0")
	replica := Start(t, "replicaof 127.0.0.1 "+primary.port())
	replica.await("master_link_status:up", "INFO", "replication")

	watcher := New(t, "sentinel monitor "+masterSet+" 127.0.0.1 "+primary.port()+" 1",
		"sentinel down-after-milliseconds "+masterSet+" 2000", "sentinel failover-timeout "+masterSet+" 5000")
	watcher.args = append(watcher.args, "--sentinel")
	watcher.Start()
	watcher.await(`"ok"`, "SENTINEL", "REPLICAS", masterSet) // its link to the primary
	return &Sentinel{URL: watcher.URL + "?master_set=" + masterSet, Primary: primary, Replica: replica, watcher: watcher}
}

// Failover lets the replica catch up, kills the primary, and waits until the
// sentinel has promoted the replica. It works once.
func (s *Sentinel) Failover() {
	s.watcher.t.Helper()
	// Replication keeps its order, so a last write shows that all has arrived.
	s.Primary.Do("SET", "valkeytest:failover", "caught up", "EX", "600")
	s.Replica.await("caught up", "GET", "valkeytest:failover")
	s.Primary.Stop()
	s.watcher.await(s.Replica.port(), "SENTINEL", "GET-MASTER-ADDR-BY-NAME", masterSet)
	s.Primary, s.Replica = s.Replica, s.Primary
}
