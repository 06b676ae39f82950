"""What the controller does next, as a pure function of the objects that it watches. `step` is the way in.

There is no leader. Any number of controllers may decide at once, each on a view of any age, because every write names
the resourceVersion that it was decided on:

1. A repair gets a numbered ticket from the fleet's one ledger, which is how the budget is counted (`queue`).
2. The node records the last ticket used on it, so a late controller cannot cordon it again (`hold`).
3. The ticket goes back only once the node shows that it has been let go.

The fence's cap is kept in the same way (`fence`).
"""
