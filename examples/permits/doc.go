// Package permits holds no Go, only the test of the Python and Node examples beside it.
package permits
