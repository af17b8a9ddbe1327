BEGIN TRANSACTION;
CREATE TABLE etcstat_audits (
	model TEXT NOT NULL, 
	number BIGINT NOT NULL, 
	"key" TEXT, 
	alive DOUBLE NOT NULL, 
	status TEXT NOT NULL, 
	reading TEXT, 
	PRIMARY KEY (model, number), 
	UNIQUE (model, "key")
);
INSERT INTO "etcstat_audits" VALUES('net-1',1,'4e495ece712081b90a49f1514b4b0786',1798704944.0,'finished','{"id":"request 0","cohort":"north","confidence":[-Infinity,1.0],"names":["dog","dog"],"prices":[1,3],"are_probes":[false,false],"are_named":true,"literals":{}}');
INSERT INTO "etcstat_audits" VALUES('net-1',2,'f394e16f76bf3f77edfdfdb00ca25a4e',1798704944.0,'finished','{"id":"request 1","cohort":"north","confidence":[0.61,1.0],"names":["cat","dog"],"prices":[1,3],"are_probes":[false,false],"are_named":true,"literals":{}}');
INSERT INTO "etcstat_audits" VALUES('net-1',3,'48605d7d2f84990deaa16ebac73d355d',1798704944.0,'finished','{"id":"request 2","cohort":"north","confidence":[0.51,1.0],"names":["dog","dog"],"prices":[1,3],"are_probes":[false,false],"are_named":true,"literals":{}}');
INSERT INTO "etcstat_audits" VALUES('net-1',4,'a676aff5d2c5b0fce4452dffb70bbca2',1798704944.0,'finished','{"id":"request 3","cohort":"north","confidence":[0.87,1.0],"names":["dog","dog"],"prices":[1,3],"are_probes":[false,false],"are_named":true,"literals":{}}');
INSERT INTO "etcstat_audits" VALUES('net-1',5,'b0cfae6baacffeb4e3354788ad555d03',1798704944.0,'finished','{"id":"request 4","cohort":"north","confidence":[0.79,1.0],"names":["dog","dog"],"prices":[1,3],"are_probes":[false,false],"are_named":true,"literals":{}}');
INSERT INTO "etcstat_audits" VALUES('net-1',6,'74ed66edf55e1a149013f0264f5ab043',1798704944.0,'finished','{"id":"request 5","cohort":"north","confidence":[0.87,1.0],"names":["dog","dog"],"prices":[1,3],"are_probes":[false,false],"are_named":true,"literals":{}}');
INSERT INTO "etcstat_audits" VALUES('net-1',7,'3d3d8f1a6040cef4f9b43279f9e13ebc',1798704944.0,'finished','{"id":"request 6","cohort":"north","confidence":[0.5,1.0],"names":["dog","dog"],"prices":[1,3],"are_probes":[false,false],"are_named":true,"literals":{}}');
INSERT INTO "etcstat_audits" VALUES('net-1',8,'1ebfe324122640c60d7037c9fc7a0555',1798704944.0,'finished','{"id":"request 7","cohort":"north","confidence":[0.51,1.0],"names":["dog","dog"],"prices":[1,3],"are_probes":[false,false],"are_named":true,"literals":{}}');
INSERT INTO "etcstat_audits" VALUES('net-1',9,'df9d8b01382344cae214c270336ff1d2',1798704944.0,'finished','{"id":"request 8","cohort":"north","confidence":[0.57,1.0],"names":["dog","dog"],"prices":[1,3],"are_probes":[false,false],"are_named":true,"literals":{}}');
INSERT INTO "etcstat_audits" VALUES('net-1',10,'7294907c13662df6981aa0eb57a919f3',1798704944.0,'finished','{"id":"request 9","cohort":"north","confidence":[0.72,1.0],"names":["dog","dog"],"prices":[1,3],"are_probes":[false,false],"are_named":true,"literals":{}}');
INSERT INTO "etcstat_audits" VALUES('net-1',11,'e7912e67ba4e5c26e5b5ddce9e555960',1798704944.0,'finished','{"id":"request 10","cohort":"north","confidence":[0.67,1.0],"names":["cat","dog"],"prices":[1,3],"are_probes":[false,false],"are_named":true,"literals":{}}');
INSERT INTO "etcstat_audits" VALUES('net-1',12,'754b737ae44fea40ab8238fd0bd3e65e',1798704944.0,'finished','{"id":"request 11","cohort":"north","confidence":[0.55,1.0],"names":["dog","dog"],"prices":[1,3],"are_probes":[false,false],"are_named":true,"literals":{}}');
INSERT INTO "etcstat_audits" VALUES('net-1',13,'4d6e0c167cc5a350645948a7defc1972',1798704945.0,'finished','{"id":"request 12","cohort":"north","confidence":[0.76,1.0],"names":["cat","dog"],"prices":[1,3],"are_probes":[false,false],"are_named":true,"literals":{}}');
INSERT INTO "etcstat_audits" VALUES('net-1',14,'81969ba7873318f09799075fd63558a1',1798704945.0,'finished','{"id":"request 13","cohort":"north","confidence":[0.65,1.0],"names":["cat","dog"],"prices":[1,3],"are_probes":[false,false],"are_named":true,"literals":{}}');
INSERT INTO "etcstat_audits" VALUES('net-1',15,'493ba8ab0ff40bf7f270d32493d55842',1798704945.0,'finished','{"id":"request 16","cohort":"north","confidence":[0.66,1.0],"names":["cat","dog"],"prices":[1,3],"are_probes":[false,false],"are_named":true,"literals":{}}');
INSERT INTO "etcstat_audits" VALUES('net-1',16,'058aa00d08b2086bce10cffd366799d1',1798704945.0,'finished','{"id":"request 18","cohort":"north","confidence":[0.62,1.0],"names":["cat","dog"],"prices":[1,3],"are_probes":[false,false],"are_named":true,"literals":{}}');
INSERT INTO "etcstat_audits" VALUES('net-1',17,'34604717dd3e0973fd0e3124be634b49',1798704945.0,'finished','{"id":"request 22","cohort":"north","confidence":[0.64,1.0],"names":["cat","dog"],"prices":[1,3],"are_probes":[false,false],"are_named":true,"literals":{}}');
INSERT INTO "etcstat_audits" VALUES('net-1',18,'0440d01b624470372fea93613afc7cfd',1798704945.0,'finished','{"id":"request 23","cohort":"north","confidence":[0.86,1.0],"names":["cat","dog"],"prices":[1,3],"are_probes":[false,false],"are_named":true,"literals":{}}');
INSERT INTO "etcstat_audits" VALUES('net-1',19,'681d3c3eb01661a6cf7f226e8ee86dbd',1798704945.0,'finished','{"id":"request 25","cohort":"north","confidence":[0.83,1.0],"names":["cat","dog"],"prices":[1,3],"are_probes":[false,false],"are_named":true,"literals":{}}');
INSERT INTO "etcstat_audits" VALUES('net-1',20,'1f2a6bcd6f5dfa607005154a11d0ede7',1798704945.0,'finished','{"id":"request 26","cohort":"north","confidence":[0.6,1.0],"names":["cat","dog"],"prices":[1,3],"are_probes":[false,false],"are_named":true,"literals":{}}');
INSERT INTO "etcstat_audits" VALUES('net-1',21,'03a3e907a0fdec9595625b3987d99ebe',1798704945.0,'finished','{"id":"request 30","cohort":"north","confidence":[0.52,1.0],"names":["cat","dog"],"prices":[1,3],"are_probes":[false,false],"are_named":true,"literals":{}}');
INSERT INTO "etcstat_audits" VALUES('net-1',22,'312f15f0716e69609268bb21962ab9f8',1798704945.0,'finished','{"id":"request 32","cohort":"north","confidence":[0.73,1.0],"names":["cat","dog"],"prices":[1,3],"are_probes":[false,false],"are_named":true,"literals":{}}');
INSERT INTO "etcstat_audits" VALUES('net-1',23,'5094acd2fac9d937babf84615512a09d',1798704945.0,'finished','{"id":"request 35","cohort":"north","confidence":[0.54,1.0],"names":["cat","dog"],"prices":[1,3],"are_probes":[false,false],"are_named":true,"literals":{}}');
INSERT INTO "etcstat_audits" VALUES('net-1',24,'0d9c7e9851327bd3160e775a5713b5f4',1798704945.0,'finished','{"id":"request 37","cohort":"north","confidence":[0.88,1.0],"names":["cat","dog"],"prices":[1,3],"are_probes":[false,false],"are_named":true,"literals":{}}');
INSERT INTO "etcstat_audits" VALUES('net-1',25,'39bcfbf626891a1f1b6904588fb8ad4f',1798704945.0,'finished','{"id":"request 38","cohort":"north","confidence":[0.67,1.0],"names":["cat","dog"],"prices":[1,3],"are_probes":[false,false],"are_named":true,"literals":{}}');
INSERT INTO "etcstat_audits" VALUES('net-1',26,'29928b73081d14756baf978d0239eedd',1798704945.0,'finished','{"id":"request 40","cohort":"north","confidence":[0.68,1.0],"names":["cat","dog"],"prices":[1,3],"are_probes":[false,false],"are_named":true,"literals":{}}');
INSERT INTO "etcstat_audits" VALUES('net-1',27,'31c30c544d59525e1d22f03cd9ff991d',1798704945.0,'finished','{"id":"request 45","cohort":"north","confidence":[0.79,1.0],"names":["cat","dog"],"prices":[1,3],"are_probes":[false,false],"are_named":true,"literals":{}}');
INSERT INTO "etcstat_audits" VALUES('net-1',28,'21984d1f9eb9441480cba4437b98fc05',1798704945.0,'finished','{"id":"request 46","cohort":"north","confidence":[0.89,1.0],"names":["cat","dog"],"prices":[1,3],"are_probes":[false,false],"are_named":true,"literals":{}}');
INSERT INTO "etcstat_audits" VALUES('net-1',29,'52706fe64f9831b45f808aa5ce28d4f9',1798704945.0,'finished','{"id":"request 52","cohort":"north","confidence":[0.87,1.0],"names":["cat","dog"],"prices":[1,3],"are_probes":[false,false],"are_named":true,"literals":{}}');
INSERT INTO "etcstat_audits" VALUES('net-1',30,'435c24d5f0e6ec9fd4d686589110ac17',1798704945.0,'finished','{"id":"request 53","cohort":"north","confidence":[0.72,1.0],"names":["cat","dog"],"prices":[1,3],"are_probes":[false,false],"are_named":true,"literals":{}}');
INSERT INTO "etcstat_audits" VALUES('net-1',31,'27b951b1436e0ae9053222d8abe68c0b',1798704945.0,'finished','{"id":"request 55","cohort":"north","confidence":[0.79,1.0],"names":["cat","dog"],"prices":[1,3],"are_probes":[false,false],"are_named":true,"literals":{}}');
INSERT INTO "etcstat_audits" VALUES('net-1',32,'20d95a9f05d191ae0e37f035d549fbb6',1798704945.0,'finished','{"id":"request 62","cohort":"north","confidence":[0.72,1.0],"names":["cat","dog"],"prices":[1,3],"are_probes":[false,false],"are_named":true,"literals":{}}');
INSERT INTO "etcstat_audits" VALUES('net-1',33,NULL,1798704945.0,'failed',NULL);
INSERT INTO "etcstat_audits" VALUES('net-1',34,'c27d14ec08df14745cde2ce0a7674144',1798704945.0,'finished','{"id":"request 63","cohort":"north","confidence":[0.6,1.0],"names":["dog","dog"],"prices":[1,3],"are_probes":[false,false],"are_named":true,"literals":{}}');
INSERT INTO "etcstat_audits" VALUES('net-1',35,'bfa84aac0a8cb2e22fab689dddd2d1df',1798704945.0,'finished','{"id":"request 64","cohort":"north","confidence":[0.59,1.0],"names":["dog","dog"],"prices":[1,3],"are_probes":[false,false],"are_named":true,"literals":{}}');
INSERT INTO "etcstat_audits" VALUES('net-1',36,'7af475fbb674ab698165ac66cc82f95c',1798704945.0,'finished','{"id":"request 65","cohort":"north","confidence":[0.62,1.0],"names":["dog","dog"],"prices":[1,3],"are_probes":[false,false],"are_named":true,"literals":{}}');
INSERT INTO "etcstat_audits" VALUES('net-1',37,'232740837358674374e5050aa61d7c1e',1798704945.0,'finished','{"id":"request 66","cohort":"north","confidence":[0.72,1.0],"names":["dog","dog"],"prices":[1,3],"are_probes":[false,false],"are_named":true,"literals":{}}');
INSERT INTO "etcstat_audits" VALUES('net-1',38,'8a6aa35bae826a1c494dfaf714fdc230',1798704945.0,'finished','{"id":"request 67","cohort":"north","confidence":[0.72,1.0],"names":["dog","dog"],"prices":[1,3],"are_probes":[false,false],"are_named":true,"literals":{}}');
INSERT INTO "etcstat_audits" VALUES('net-1',39,'9202b62fada1d30cfe3ac366ba512e96',1798704945.0,'finished','{"id":"request 68","cohort":"north","confidence":[0.67,1.0],"names":["dog","dog"],"prices":[1,3],"are_probes":[false,false],"are_named":true,"literals":{}}');
INSERT INTO "etcstat_audits" VALUES('net-1',40,'b0ee6755f436f85779dc4b25125bfee4',1798704945.0,'finished','{"id":"request 69","cohort":"north","confidence":[0.75,1.0],"names":["dog","dog"],"prices":[1,3],"are_probes":[false,false],"are_named":true,"literals":{}}');
INSERT INTO "etcstat_audits" VALUES('net-1',41,'f0d226e13a96bfe42ca72d635b90de32',1798704945.0,'finished','{"id":"request 70","cohort":"north","confidence":[0.65,1.0],"names":["dog","dog"],"prices":[1,3],"are_probes":[false,false],"are_named":true,"literals":{}}');
INSERT INTO "etcstat_audits" VALUES('net-1',42,'b47c5a6e12381895c7cde8380ede2563',1798704945.0,'finished','{"id":"request 71","cohort":"north","confidence":[0.74,1.0],"names":["dog","dog"],"prices":[1,3],"are_probes":[false,false],"are_named":true,"literals":{}}');
INSERT INTO "etcstat_audits" VALUES('net-1',43,'75fdc9960a99f399d55fadc8c2af3e58',1798704945.0,'finished','{"id":"request 72","cohort":"north","confidence":[0.56,1.0],"names":["dog","dog"],"prices":[1,3],"are_probes":[false,false],"are_named":true,"literals":{}}');
INSERT INTO "etcstat_audits" VALUES('net-1',44,'1660ad6b6c319b403951020b0935d571',1798704945.0,'finished','{"id":"request 73","cohort":"north","confidence":[0.86,1.0],"names":["cat","dog"],"prices":[1,3],"are_probes":[false,false],"are_named":true,"literals":{}}');
INSERT INTO "etcstat_audits" VALUES('net-1',45,'e2217cdfbd5d8dbaafb6b38eccbbcdc8',1798704945.0,'finished','{"id":"request 74","cohort":"north","confidence":[0.83,1.0],"names":["dog","dog"],"prices":[1,3],"are_probes":[false,false],"are_named":true,"literals":{}}');
INSERT INTO "etcstat_audits" VALUES('net-1',46,'5070b97568fd009696cfcef59111e080',1798704945.0,'finished','{"id":"request 75","cohort":"north","confidence":[0.83,1.0],"names":["cat","dog"],"prices":[1,3],"are_probes":[false,false],"are_named":true,"literals":{}}');
INSERT INTO "etcstat_audits" VALUES('net-1',47,'25cdcde5959341b8fc0bbf575c5ed20e',1798704945.0,'finished','{"id":"request 81","cohort":"north","confidence":[0.67,1.0],"names":["dog","dog"],"prices":[1,3],"are_probes":[false,false],"are_named":true,"literals":{}}');
INSERT INTO "etcstat_audits" VALUES('net-1',48,'71afcfddc08cf031bf58e5881bb59421',1798704945.0,'finished','{"id":"request 82","cohort":"north","confidence":[0.89,1.0],"names":["dog","dog"],"prices":[1,3],"are_probes":[false,false],"are_named":true,"literals":{}}');
INSERT INTO "etcstat_audits" VALUES('net-1',49,'0c79c23c84a36b6dc6b5d8288dcc7c56',1798704945.0,'finished','{"id":"request 83","cohort":"north","confidence":[0.62,1.0],"names":["dog","dog"],"prices":[1,3],"are_probes":[false,false],"are_named":true,"literals":{}}');
INSERT INTO "etcstat_audits" VALUES('net-1',50,'0ea36aa447e2868e6fc6f06c8303a3cf',1798704945.0,'finished','{"id":"request 84","cohort":"north","confidence":[0.85,1.0],"names":["dog","dog"],"prices":[1,3],"are_probes":[false,false],"are_named":true,"literals":{}}');
INSERT INTO "etcstat_audits" VALUES('net-1',51,'6c2b24eb6ecd62a2b8d42c825a53172f',1798704945.0,'finished','{"id":"request 88","cohort":"north","confidence":[0.82,1.0],"names":["dog","dog"],"prices":[1,3],"are_probes":[false,false],"are_named":true,"literals":{}}');
INSERT INTO "etcstat_audits" VALUES('net-1',52,'626d0dc1cb6a1feea7e381ffe2db3ca8',1798704945.0,'finished','{"id":"request 90","cohort":"north","confidence":[0.8,1.0],"names":["dog","dog"],"prices":[1,3],"are_probes":[false,false],"are_named":true,"literals":{}}');
INSERT INTO "etcstat_audits" VALUES('net-1',53,'2348511cc0a775fb5da531ee802c413d',1798704945.0,'finished','{"id":"request 92","cohort":"north","confidence":[0.77,1.0],"names":["dog","dog"],"prices":[1,3],"are_probes":[false,false],"are_named":true,"literals":{}}');
INSERT INTO "etcstat_audits" VALUES('net-1',54,'45383d5d7167d3a131aa09941a26dfca',1798704945.0,'finished','{"id":"request 94","cohort":"north","confidence":[0.86,1.0],"names":["dog","dog"],"prices":[1,3],"are_probes":[false,false],"are_named":true,"literals":{}}');
INSERT INTO "etcstat_audits" VALUES('net-1',55,'385ebc7a81d691e3d0e7f502e09d2f6f',1798704945.0,'finished','{"id":"request 95","cohort":"north","confidence":[0.73,1.0],"names":["dog","dog"],"prices":[1,3],"are_probes":[false,false],"are_named":true,"literals":{}}');
CREATE TABLE etcstat_grades (
	model TEXT NOT NULL, 
	number BIGINT NOT NULL, 
	step INTEGER NOT NULL, 
	quality DOUBLE, 
	PRIMARY KEY (model, number, step)
);
INSERT INTO "etcstat_grades" VALUES('net-1',2,1,0.0);
INSERT INTO "etcstat_grades" VALUES('net-1',2,2,1.0);
INSERT INTO "etcstat_grades" VALUES('net-1',13,1,0.0);
INSERT INTO "etcstat_grades" VALUES('net-1',13,2,1.0);
INSERT INTO "etcstat_grades" VALUES('net-1',14,1,0.0);
INSERT INTO "etcstat_grades" VALUES('net-1',14,2,1.0);
INSERT INTO "etcstat_grades" VALUES('net-1',15,1,0.0);
INSERT INTO "etcstat_grades" VALUES('net-1',15,2,1.0);
INSERT INTO "etcstat_grades" VALUES('net-1',16,1,0.0);
INSERT INTO "etcstat_grades" VALUES('net-1',16,2,1.0);
INSERT INTO "etcstat_grades" VALUES('net-1',17,1,0.0);
INSERT INTO "etcstat_grades" VALUES('net-1',17,2,1.0);
INSERT INTO "etcstat_grades" VALUES('net-1',18,1,0.0);
INSERT INTO "etcstat_grades" VALUES('net-1',18,2,1.0);
INSERT INTO "etcstat_grades" VALUES('net-1',19,1,0.0);
INSERT INTO "etcstat_grades" VALUES('net-1',19,2,1.0);
INSERT INTO "etcstat_grades" VALUES('net-1',20,1,0.0);
INSERT INTO "etcstat_grades" VALUES('net-1',20,2,1.0);
INSERT INTO "etcstat_grades" VALUES('net-1',21,1,0.0);
INSERT INTO "etcstat_grades" VALUES('net-1',21,2,1.0);
INSERT INTO "etcstat_grades" VALUES('net-1',22,1,0.0);
INSERT INTO "etcstat_grades" VALUES('net-1',22,2,1.0);
INSERT INTO "etcstat_grades" VALUES('net-1',23,1,0.0);
INSERT INTO "etcstat_grades" VALUES('net-1',23,2,1.0);
INSERT INTO "etcstat_grades" VALUES('net-1',24,1,0.0);
INSERT INTO "etcstat_grades" VALUES('net-1',24,2,1.0);
INSERT INTO "etcstat_grades" VALUES('net-1',25,1,0.0);
INSERT INTO "etcstat_grades" VALUES('net-1',25,2,1.0);
INSERT INTO "etcstat_grades" VALUES('net-1',26,1,0.0);
INSERT INTO "etcstat_grades" VALUES('net-1',26,2,1.0);
INSERT INTO "etcstat_grades" VALUES('net-1',27,1,0.0);
INSERT INTO "etcstat_grades" VALUES('net-1',27,2,1.0);
INSERT INTO "etcstat_grades" VALUES('net-1',28,1,0.0);
INSERT INTO "etcstat_grades" VALUES('net-1',28,2,1.0);
INSERT INTO "etcstat_grades" VALUES('net-1',29,1,0.0);
INSERT INTO "etcstat_grades" VALUES('net-1',29,2,1.0);
INSERT INTO "etcstat_grades" VALUES('net-1',30,1,0.0);
INSERT INTO "etcstat_grades" VALUES('net-1',30,2,1.0);
INSERT INTO "etcstat_grades" VALUES('net-1',31,1,0.0);
INSERT INTO "etcstat_grades" VALUES('net-1',31,2,1.0);
INSERT INTO "etcstat_grades" VALUES('net-1',32,1,0.0);
INSERT INTO "etcstat_grades" VALUES('net-1',32,2,1.0);
INSERT INTO "etcstat_grades" VALUES('net-1',46,1,0.0);
INSERT INTO "etcstat_grades" VALUES('net-1',46,2,1.0);
CREATE TABLE etcstat_looks (
	model TEXT NOT NULL, 
	era INTEGER NOT NULL, 
	look INTEGER NOT NULL, 
	certificate TEXT NOT NULL, 
	PRIMARY KEY (model, era, look)
);
INSERT INTO "etcstat_looks" VALUES('net-1',1,1,'{"fields": {"alpha": 0.5, "delta": 0.2, "control": "conditional", "risk": "gap", "grouped": false, "test": "binomial", "stops_early": true, "rule": {"format": "etcstat-rule", "version": 1, "open_ended": false, "promise": {"alpha": 0.5, "delta": 0.2, "control": "conditional", "risk": "gap", "grouped": false}, "score": null, "step_names": null, "thresholds": ["-inf", "inf"], "origin": {"version": "0.4.0", "method": "auto", "test": "binomial", "seed": 343588340433004, "digest": "1b69e5fdb03a4c01", "row_digests": ["c4b5c91859000000", "069b00885c03c645", "fd5f3ff54d7ebde9"], "confidence_range": null, "model": "net-1", "n_sequences": 12, "time_used": 0.5, "cost_used": 0.25}}, "method": "auto", "seed": 343588340433004, "n_sequences": 12, "n_screening": 3, "n_test": 9, "n_unlabelled": 12, "n_classes": 1, "full_accuracy": null, "n_lists": 1, "n_passed": 2, "last_passed": {"thresholds": ["-inf", "inf"], "steps": [1, 2], "halts": [9, 9], "losses": [2.0, 2.0], "gains": [0, 0], "squares": [2.0, 2.0], "also": [], "claim": {"alpha": 0.5, "label": null, "cohort": null, "risk": "gap", "control": "conditional"}, "level": 0.2, "pvalues": [0.08984375, 0.08984375]}, "first_failed": null, "time_used": 0.5, "cost_used": 0.25, "mean_cost": 1.0}, "text": "Stopping rule for sequences of 2 steps\n  Promise  Among the sequences stopped by any step, at most 50% lose an answer that the full input\n           gets right.\n  Holds    with probability 80% over the draw of the calibration data, for future sequences drawn\n           like them.\n  Data     12 sequences: 3 to propose rules, 9 to test them (binomial test, seed 343588340433004).\n  Read     1 class.\n  Labels   A grade is missing for 12 sequences, and counts as the worst case, which can only make\n           the rule more careful. No accuracy is estimated. rows_to_label asks for no more grades.\n  Stops    from step 1 on, and reads 50% of the input on average (25% of the cost).\n  Cost     1 for a mean sequence, against 4 for all steps. That is 33% of the last step''s own cost,\n           3, which is the rival if that step can run alone: then pass each step''s own price as\n           probe_cost= in place of cost=, or record a function that yields probes.\n  Limit    Every candidate passed."}');
INSERT INTO "etcstat_looks" VALUES('net-1',2,1,'{"fields": {"alpha": 0.5, "delta": 0.2, "control": "conditional", "risk": "gap", "grouped": false, "test": "binomial", "stops_early": true, "rule": {"format": "etcstat-rule", "version": 1, "open_ended": false, "promise": {"alpha": 0.5, "delta": 0.2, "control": "conditional", "risk": "gap", "grouped": false}, "score": null, "step_names": null, "thresholds": ["-inf", "inf"], "origin": {"version": "0.4.0", "method": "auto", "test": "binomial", "seed": 303855548964548, "digest": "bd7a790c4aa96d3a", "row_digests": ["00bacbbac38431a2", "d1ba075d9d05085c", "6a7cbe104181ad74"], "confidence_range": null, "model": "net-1", "n_failed": 1, "promise_for": "runs that finish", "n_sequences": 12, "time_used": 0.5, "cost_used": 0.25}}, "method": "auto", "seed": 303855548964548, "n_sequences": 12, "n_screening": 3, "n_test": 9, "n_unlabelled": 12, "n_classes": 1, "full_accuracy": null, "n_lists": 1, "n_passed": 2, "last_passed": {"thresholds": ["-inf", "inf"], "steps": [1, 2], "halts": [9, 9], "losses": [1.0, 1.0], "gains": [0, 0], "squares": [1.0, 1.0], "also": [], "claim": {"alpha": 0.5, "label": null, "cohort": null, "risk": "gap", "control": "conditional"}, "level": 0.2, "pvalues": [0.01953125, 0.01953125]}, "first_failed": null, "time_used": 0.5, "cost_used": 0.25, "mean_cost": 1.0}, "text": "Stopping rule for sequences of 2 steps\n  Promise   Among the sequences stopped by any step, at most 50% lose an answer that the full input\n            gets right.\n  Holds     with probability 80% over the draw of the calibration data, for future sequences drawn\n            like them.\n  Data      12 sequences: 3 to propose rules, 9 to test them (binomial test, seed 303855548964548).\n  Failures  The model failed on 1 more input while it was recorded. The promise is for runs that\n            finish, which may be the shorter ones.\n  Read      1 class.\n  Labels    A grade is missing for 12 sequences, and counts as the worst case, which can only make\n            the rule more careful. No accuracy is estimated. rows_to_label asks for no more grades.\n  Stops     from step 1 on, and reads 50% of the input on average (25% of the cost).\n  Cost      1 for a mean sequence, against 4 for all steps. That is 33% of the last step''s own cost,\n            3, which is the rival if that step can run alone: then pass each step''s own price as\n            probe_cost= in place of cost=, or record a function that yields probes.\n  Limit     Every candidate passed."}');
CREATE TABLE etcstat_models (
	model TEXT NOT NULL, 
	options TEXT NOT NULL, 
	salt TEXT NOT NULL, 
	n_started BIGINT NOT NULL, 
	n_missed BIGINT NOT NULL, 
	n_retries BIGINT NOT NULL, 
	n_unstorable BIGINT NOT NULL, 
	PRIMARY KEY (model)
);
INSERT INTO "etcstat_models" VALUES('net-1','{"promise": {"alpha": 0.5, "delta": 0.4, "control": "conditional", "risk": "gap", "grouped": false}, "method": "auto", "audit": 0.01, "level": 0.01, "open_ended": false, "rule": null}','1240a4684403b160e6597a653a88f56c',55,0,0,0);
CREATE TABLE etcstat_states (
	model TEXT NOT NULL, 
	revision BIGINT NOT NULL, 
	state TEXT NOT NULL, 
	monitor TEXT, 
	PRIMARY KEY (model)
);
INSERT INTO "etcstat_states" VALUES('net-1',11,'{"revision": 11, "alarms": [{"time": "2026-12-31T08:15:45+00:00", "reason": "The audits showed that the gap among those stopped by step 1 exceeds 0.5."}], "open_ended": false, "has_verdicts": true, "era_start": 32, "closed": 55, "n_ready": 22, "first_look": 12, "look": 1, "is_looking": false, "look_awaits": [], "refusal": null, "rule": {"format": "etcstat-rule", "version": 1, "open_ended": false, "promise": {"alpha": 0.5, "delta": 0.2, "control": "conditional", "risk": "gap", "grouped": false}, "score": null, "step_names": null, "thresholds": ["-inf", "inf"], "origin": {"version": "0.4.0", "method": "auto", "test": "binomial", "seed": 303855548964548, "digest": "bd7a790c4aa96d3a", "row_digests": ["00bacbbac38431a2", "d1ba075d9d05085c", "6a7cbe104181ad74"], "confidence_range": null, "model": "net-1", "n_failed": 1, "promise_for": "runs that finish", "n_sequences": 12, "time_used": 0.5, "cost_used": 0.25}}, "rule_look": 1, "cost_used": 0.25, "audit_cost": 1.0, "watched": 55, "n_watched": 10, "watch_awaits": [], "e_value": 0.6799437950107778, "checked": true}','{"format": "etcstat-monitor", "version": 4, "rule": {"format": "etcstat-rule", "version": 1, "open_ended": false, "promise": null, "score": null, "step_names": null, "thresholds": ["-inf", "inf"]}, "alpha": 0.5, "level": 0.005, "control": "conditional", "risk": "gap", "also": [], "alarm": null, "census": {"rows": 0, "right": 0, "labels": [], "answers": [], "misspelt": [], "warned": false}, "endings": {"n_sequences": 0, "n_steps": 0, "n_halts": 0, "n_ending": 0}, "time_used": {"weight": 10.0, "total": 5.0, "latest": 0.5}, "cost_used": {"weight": 40.0, "total": 10.0, "latest": 0.25}, "files": [], "n_skipped": 1, "earlier": {"n_sequences": 0, "n_members": [0], "best": [{"n_later": 0, "log_wealth": [-3.1945831322991562, -3.1945831322991562, -3.1945831322991562, -3.1945831322991562, -3.1945831322991562, -3.1945831322991562, -3.1945831322991562, -3.1945831322991562, -3.1945831322991562, -3.1945831322991562, -5.497168225293202, -5.497168225293202, -5.497168225293202, -5.497168225293202, -5.497168225293202, -5.497168225293202, -5.497168225293202, -5.497168225293202, -5.497168225293202, -5.497168225293202, -5.497168225293202, -5.497168225293202, -5.497168225293202, -5.497168225293202, -5.497168225293202, -5.497168225293202, -5.497168225293202, -5.497168225293202, -5.497168225293202, -5.497168225293202, -5.497168225293202, -5.497168225293202]}], "worst": null, "keys": {"size": 0, "bytes": "eAEDAAAAAAE="}, "log_sizes": []}, "table": {"audits": {"size": 10, "bytes": "eAE7wBd0QsVQr+6scMm+0A2vj9wTLdsguVCoJmBVmbaYFuvSF+bVRvPaTwYbaPs7su2dXv7YyFhNe/c2Ffew6g88D/b4X1E9XCrxRrjc78TabSEzc64ywsFDea6gWa1nd3zzqGq9vmPm6zNyGg9DtJPlIgN9XGOs7OGA2uoswmDg800Y8HwDA41tMMBAZQD3OBIDvxXYFCLE8OvFL/sBLm0PZ1HC+AEH9XAAAMkHfzY="}, "groups": {"size": 0, "bytes": "eAEDAAAAAAE="}, "sources": [], "names": []}}');
CREATE TABLE etcstat_version (
	version INTEGER
);
INSERT INTO "etcstat_version" VALUES(1);
CREATE INDEX etcstat_audits_by_status ON etcstat_audits (model, status, number);
COMMIT;
