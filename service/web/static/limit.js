// When a stream reaches a limit.
"use strict";
