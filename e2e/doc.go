// Package e2e tests the built functions from outside, on the stand-ins of package
// rig. Run it with "make test-services".
package e2e
